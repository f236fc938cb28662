"""The errors that input can cause. Each message names the cause and the remedy."""


class TreesmithError(Exception):
    """Base of every error that treesmith raises on purpose."""


class ModelError(TreesmithError, ValueError):
    """A model is damaged, or cannot be predicted exactly."""


class DataError(TreesmithError, ValueError):
    """Rows or options do not fit the model."""


class BuildError(TreesmithError):
    """A library could not be built or loaded."""
