"""PyTorch's OpInfo entries, by their names with ``F.`` for ``nn.functional.``; and ModuleInfo's."""

from importlib import import_module

from hypothesis import settings

# Importing PyTorch's test utilities switches Hypothesis to their profile, for the whole process.
_profile = settings.get_current_profile_name()
_op_db = import_module("torch.testing._internal.common_methods_invocations").op_db
_module_db = import_module("torch.testing._internal.common_modules").module_db
settings.load_profile(_profile)

OPS = {op.full_name.replace("nn.functional.", "F."): op for op in _op_db}
MODULES = {info.module_cls.__name__: info for info in _module_db}
