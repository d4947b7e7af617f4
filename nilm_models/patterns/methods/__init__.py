"""The clustering methods. Each takes scaled readings as `columns`, shaped (loads, readings)."""

from nilm_models.patterns.methods.centres import Clustering, Method
from nilm_models.patterns.methods.lamda import PublishedLamdaMethod
from nilm_models.patterns.methods.merging_lamda import LamdaMethod
from nilm_models.patterns.methods.xmeans import XMeansMethod

METHODS: dict[str, Method] = {
    "lamda": LamdaMethod(),
    "xmeans": XMeansMethod(),
    "lamda-published": PublishedLamdaMethod(),
}

__all__ = ["METHODS", "Clustering", "LamdaMethod", "Method", "PublishedLamdaMethod", "XMeansMethod"]
