"""The definitions of the models that `export_models.py` writes.

Four collections each have a table `EXPORTERS`, from a model's name to the function that exports
it: `seeded`, `weightless`, `pretrained` and `real`.
"""

import sys
from types import ModuleType

# timm and transformers import torchvision, which fails if its native operators were built for
# another flavour of torch (CUDA beside CPU). No model here uses them, so they are not registered.
sys.modules["torchvision._meta_registrations"] = ModuleType("unused")
