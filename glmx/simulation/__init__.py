"""The bootstrap, simulation studies and power. One seed gives the same numbers on any number of workers."""

from glmx.resampling.bootstrapping import Bootstrap, bootstrap
from glmx.resampling.likelihood_ratio import BootstrapTest, bootstrap_lr_test
from glmx.simulation.planning import Plan
from glmx.simulation.rejections import Power
from glmx.simulation.studies import Study, study

__all__ = ["Bootstrap", "BootstrapTest", "Plan", "Power", "Study", "bootstrap", "bootstrap_lr_test", "study"]
