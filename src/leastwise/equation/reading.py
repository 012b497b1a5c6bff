"""A design's expressions and levels as arithmetic on the inputs, with their fills and bounds."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from leastwise.data.spellings import spelling_key
from leastwise.design.categorical import MISSING_LEVEL, MISSING_VALUE, Category
from leastwise.design.conditions import CALENDAR, typed
from leastwise.design.spellings import Spellings
from leastwise.equation.tree import call, constant, join, total
from leastwise.formula.parse import parse_expression
from leastwise.formula.syntax import Call, Name, Node, Text, children, column_names, with_children
from leastwise.model.fitted import Fitted

# In place of a level's position: any level that training did not have.
NEW_LEVEL = -1


class Reading:
    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self._design = fitted, fitted.design
        self._kinds = {name: found.type.kind for name, found in fitted.inputs.items()}
        self._local = {name for name, found in fitted.inputs.items() if found.type.local_clock}

    @cached_property
    def spellings(self) -> dict[str, Spellings]:
        """By column of text: its levels, and the other texts that a condition compares it with."""
        fitted, found = self.fitted, {}
        for name in fitted.predictors:
            if (rule := fitted.inputs[name].type.spellings) != "keep":
                known = Spellings(fitted.levels.get(name, ()), rule)
                texts = {spelling_key(text): text for column, text in self._tests if column == name}
                others = [text for key, text in texts.items() if key not in known.by_key]
                found[name] = Spellings(tuple(dict.fromkeys([*known.levels, *others])), rule)
        return found

    def compared_texts(self, name: str) -> list[str]:
        """Those that conditions compare a column of text with, as its levels spell them."""
        own = [text for column, text in self._tests if column == name]
        return sorted({*(map(self.spellings[name].right, own) if name in self.spellings else own)})

    @cached_property
    def _tests(self) -> list[tuple[str, str]]:
        nodes = map(parse_expression, self._design.expressions())
        computed = [typed(node, self._kinds) for node in nodes if not isinstance(node, Name)]
        return [test for node in computed for test in _matches(node)]

    def value(self, expression: str, *, held: bool = True) -> Node:
        """With `held`, each input stays within its bounds, if it has any."""
        return self._rewritten(typed(parse_expression(expression), self._kinds), held)

    def known_levels(self, category: Category) -> tuple[Node, list[Node]]:
        """An expression, and the values that it takes in rows whose level is known."""
        if category.margins:
            return self._is_known(category), [constant(1)]
        levels = [self._level(category, j) for j in range(len(category.levels))]
        return self._subject(category), levels

    def indicator(self, category: Category, index: int) -> tuple[Node, ...]:
        """Factors whose product is 1 at that level, and else 0."""
        if index == NEW_LEVEL:
            return (join(1, "-", self._is_known(category)),)
        if category.margins:
            shape = [len(margin.levels) for margin in category.margins]
            each = zip(
                category.margins, np.unravel_index(category.cells[index], shape), strict=True
            )
            return tuple(test for margin, j in each for test in self.indicator(margin, int(j)))
        level = self._level(category, index)
        present = self._present(parse_expression(category.expression))
        if present and level in (Text(MISSING_LEVEL), constant(MISSING_VALUE)):
            if len(present) == 1:
                return (children(present[0])[1],)
            return (join(1, "-", total([(1, present)])),)
        if isinstance(level, Text):
            return (call("matches", self._subject(category), level),)
        # A fill may happen to equal a level.
        return (call("equals", self._subject(category), level), *present)

    def _is_known(self, category: Category) -> Node:
        return total((1, self.indicator(category, j)) for j in range(len(category.levels)))

    def _subject(self, category: Category) -> Node:
        if category.values is None and self._kinds[category.name] == "text":
            return Name(category.name)
        return self.value(category.expression, held=False)

    def _level(self, category: Category, index: int) -> Node:
        if category.values is not None:
            return constant(category.values[index])
        level = category.levels[index]
        if self._kinds[category.name] == "boolean" and level != MISSING_LEVEL:
            return constant(float(level == "true"))
        return Text(level)

    def _present(self, node: Node) -> tuple[Node, ...]:
        filled = [name for name in dict.fromkeys(column_names(node)) if name in self._design.fills]
        return tuple(join(1, "-", call("missing", Name(name))) for name in filled)

    def _rewritten(self, node: Node, held: bool) -> Node:
        match node:
            case Name(name):
                if name in self._design.fills:
                    node = call("filled", node, self._design.fills[name].value)
                if held and name in self._design.bounds:
                    node = call("clamp", node, *self._design.bounds[name])
                return node
            case Call("matches", (_, Name())):
                return call("I", total([(1, (node, *self._present(node)))]))
            case Call("matches", (Name(name) as column, Text(text))) if name in self.spellings:
                return call("matches", column, Text(self.spellings[name].right(text)))
            case Call(part, (Name(name) as x, per_day)) if part in CALENDAR and name in self._local:
                if self._kinds[name] == "datetime":
                    clock = join(self._rewritten(x, held), "+", call("utc_offset", x))
                    return call(part, call("I", clock), per_day)
            case Call("missing" | "matches"):
                return node
        match node := with_children(node, lambda child: self._rewritten(child, held)):
            case Call("all", tests):
                return total([(1, tests)])
            case Call("any", tests):
                return join(1, "-", total([(1, tuple(join(1, "-", test) for test in tests))]))
        return node


def _matches(node: Node) -> Iterator[tuple[str, str]]:
    """Each column that is compared with a text, and that text."""
    match node:
        case Call("matches", (Name(name), Text(text))):
            yield name, text
    for child in children(node):
        yield from _matches(child)
