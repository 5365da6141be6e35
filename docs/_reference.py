"""Griffe extensions: what the reference needs that cannot be read from the source as it stands."""

import re

import griffe


class Examples(griffe.Extension):
    """Griffe shows doctests as code only under the plural heading."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(
                r"^Example:$", "Examples:", obj.docstring.value, flags=re.M
            )


class BoundFunctions(griffe.Extension):
    """Shows ``relu = activations.relu``, in the body of a class, as the method that it is."""

    def on_class_members(self, *, cls, **_):
        for name, member in list(cls.members.items()):
            if name.startswith("_") or member.is_alias or not member.is_attribute:
                continue
            if isinstance(member.value, griffe.ExprAttribute):
                target = member.value.canonical_path
                if target.startswith("named_axis."):
                    cls.members[name] = griffe.Alias(name, target, parent=cls)
                    cls.members[name].public = True


class NamedTuples(griffe.Extension):
    """Gives a NamedTuple the constructor whose arguments its docstring describes."""

    def on_class_members(self, *, cls, **_):
        if "NamedTuple" not in map(str, cls.bases):
            return
        kind = griffe.ParameterKind.positional_or_keyword
        fields = [
            griffe.Parameter(name, annotation=field.annotation, default=field.value, kind=kind)
            for name, field in cls.members.items()
            if field.is_attribute
        ]
        parameters = griffe.Parameters(griffe.Parameter("self", kind=kind), *fields)
        cls.set_member("__init__", griffe.Function("__init__", parameters=parameters))
