"""Expressions of a view's columns."""

from dcdask.columns import Array, Columns, row_count
from dcdask.errors import UnknownNameError, UsageError, suggest
from dcdask.expressions import Program, Scope, parse, quoted
from dcdask.pipeline import Contents
from dcdask.view.view import View


class Formula:
    """An expression of a view's stored columns, and of definitions that can be computed from them."""

    def __init__(self, view: View, text: str) -> None:
        if not isinstance(text, str):
            raise UsageError(f'Give an expression as text, such as "jet_pt > 30", in place of {text!r:.60}.')
        self.text = text
        contents = Contents(view.pipeline)
        self.stored = {name: name for name in view.columns} | contents.metadata
        definitions = {name: value for name, value in view.pipeline.define.items() if name not in self.stored}
        self.program = Program([text], definitions)
        for name in sorted(self.program.names - self.stored.keys()):
            raise UnknownNameError(
                f"The store has no column '{name}', which \"{text}\" needs. {suggest(name, self.stored)} "
                "To keep another column, add it to the pipeline's `metadata`."
            )
        self._check_definitions(contents)
        self.names = frozenset({"source_entry", *(self.stored[name] for name in self.program.names)})
        self.scope({name: view.fields[name].empty() for name in self.names}).evaluate(text)

    def _check_definitions(self, contents: Contents) -> None:
        """A definition must give what it gives in the pipeline, so it cannot use a column that storing has changed."""
        nodes = {name: list(parse(text).walk()) for name, text in self.program.definitions.items()}
        calls = {node.value for own in nodes.values() for node in own if node.kind == "call"}
        needs_order = not calls.isdisjoint({"[]", "[:]", *self.program.functions})
        for defined, own in nodes.items():
            for name in (node.value for node in own if node.kind == "name" and node.value in self.stored):
                how = contents.stored.get(self.stored[name])
                if how and (how.value != quoted(name) or how.where or how.grid or (how.sort_by and needs_order)):
                    raise UsageError(
                        f"'{defined}' is defined by '{name}', which is stored only as an input or target has cut, "
                        f"sorted or redefined it. Add '{defined}' to the pipeline's `metadata`; or, to use the stored "
                        f"values, write it out: {self.program.definitions[defined]}"
                    )

    def scope(self, columns: Columns) -> Scope:
        return Scope(self.program, row_count(columns), lambda name: columns[self.stored[name]])

    def __call__(self, columns: Columns) -> Array:
        """One value for each row."""
        return self.scope(columns).scalar(self.text)
