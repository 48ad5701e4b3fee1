"""Every loss, metric and filter, in the order in which help, `explain` and the reference list them."""

from lossctl.losses import modules
from lossctl.losses.record import Family, Loss

LISTED: tuple[Loss, ...] = tuple(
    loss for family in Family for module in modules() for loss in module.LOSSES if loss.family is family
)
LOSSES = tuple(loss for loss in LISTED if loss.family not in (Family.METRICS, Family.FILTERS))
MAIN = tuple(loss for loss in LISTED if loss.family is Family.MAIN)
METRICS = tuple(loss for loss in LISTED if loss.family is Family.METRICS)
FILTERS = tuple(loss for loss in LISTED if loss.family is Family.FILTERS)
