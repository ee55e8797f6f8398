"""The built-in models. Each is a function from its parameters to a Problem: `fund(horizon=5.0)`."""

from collections.abc import Mapping

from socc_models.catalogue.battery import Battery, battery
from socc_models.catalogue.fund import Fund, fund
from socc_models.catalogue.hedge import Hedge, hedge
from socc_models.catalogue.insurer import Insurer, InsurerSolvency, insurer, insurer_solvency
from socc_models.catalogue.model import Model
from socc_models.catalogue.pension import Pension, pension
from socc_models.catalogue.regulator import Regulator, regulator
from socc_models.catalogue.retirement import Retirement, retirement

MODELS: Mapping[str, type[Model]] = {
    model.kind: model
    for model in (Fund, Pension, Retirement, Battery, Insurer, InsurerSolvency, Hedge, Regulator)
}

__all__ = [
    "MODELS",
    "battery",
    "fund",
    "hedge",
    "insurer",
    "insurer_solvency",
    "pension",
    "regulator",
    "retirement",
]
