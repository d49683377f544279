"""Before the first conversion: what a file holds, a pipeline to start from, and a trial of it."""
