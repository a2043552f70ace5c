"""Mistakes that a user can put right. Each message names the file, the cause and the remedy."""


class LensnetError(Exception):
    """Base of every error that is the input's fault and not the program's."""


class ImageError(LensnetError):
    """An image cannot be read, or does not fit the model that it was given to."""


class PairsError(LensnetError):
    """A set of pairs is incomplete, or its captures do not belong to its scenes."""


class ModelFileError(LensnetError):
    """A model file or checkpoint is damaged, foreign or too new."""


class SettingsError(LensnetError):
    """An option or a configuration file asks for something that cannot be done."""


class OutputError(LensnetError):
    """An output cannot be written, or would replace something."""


class WeightsError(LensnetError):
    """Pretrained weights cannot be had."""


class TrainingError(LensnetError):
    """Training cannot go on."""
