"""Pictures of a view: the one-page report, and plots and displays for notebooks."""
