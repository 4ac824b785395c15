"""MLflow imports this by name, to load a model that 0.2.0 published."""

from boxnorm.tracking.serving import _load_pyfunc

__all__ = ["_load_pyfunc"]
