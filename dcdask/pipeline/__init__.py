"""What a user asks for: the pipeline model, its YAML form, and the columns it stores."""

from dcdask.pipeline.contents import Contents, Stored
from dcdask.pipeline.loading import PipelineLike, load_pipeline, shipped
from dcdask.pipeline.model import Pipeline

__all__ = ["Contents", "Pipeline", "PipelineLike", "Stored", "load_pipeline", "shipped"]
