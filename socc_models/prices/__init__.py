"""From a file of prices to a fund's parameters."""

from socc_models.prices.calibration import Calibration, calibrate, with_estimates

__all__ = ["Calibration", "calibrate", "with_estimates"]
