"""The lexer and the parser of PowerShell.

The parser first nests the tokens by their brackets, then cuts each level into statements, and
then tells each statement by its first word. An expression that needs computing is uncertain.
"""

import re
from dataclasses import dataclass
from itertools import pairwise

from llmprofiles.base.origin import Span
from llmprofiles.launchers.scripts.lexer import (
    LINE_CONTINUATION,
    Lexer,
    Piece,
    ShellToken,
    gap_pattern,
)
from llmprofiles.launchers.scripts.steps import (
    Alternatives,
    Assignment,
    Break,
    Exit,
    FunctionDefinition,
    Include,
    Loop,
    Return,
    RunCommand,
    Step,
    TokenParser,
)
from llmprofiles.parsing.arguments import UNCERTAIN


def variable_key(written: str) -> str:
    """Return the name under which a variable is kept: NAME for `$env:name`, $NAME for `$name`."""
    scope, _, name = written.upper().lstrip("$").rpartition(":")
    if scope == "ENV":
        return name
    return f"${name}"


def _is_in_environment(key: str) -> bool:
    return not key.startswith("$")


# From text to tokens

_VARIABLE = re.compile(r"\$(?:\w++:(?=\w))?\w++")
_MEMBERS = re.compile(r"(?:\.\w++|\[[^\]\n]{0,99}+\])++")
_SPLAT = re.compile(r"@\w++(?!\S)")
_ASSIGNMENT_START = re.compile(
    r"(?:\[[\w.]{1,99}+(?:\[\])?\] *+){0,9}+\$(?:\w++:)?[\w.\[\]]++ *+[-+*/]?=", re.ASCII
)
_HERE_STRING = re.compile(
    r"""@(?P<quote>["'])[^\S\n]*+\n(?P<body>.*?)(?:\n(?P=quote)@|\Z)""", re.DOTALL
)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


class PowerShellLexer(Lexer):
    """Splits a PowerShell script. The start of an assignment, `[int]$x =`, is one operator."""

    # An attribute, as in [ValidateRange(0, 2)], changes no value, so it counts as a comment.
    GAP = gap_pattern(r"<#.*?(?:#>|\Z)|#[^\n]*+|\[\w{1,99}+\([^\]]{0,500}+(?<=\))\]")
    OPERATOR = re.compile(r"\n\s*+|[0-9*]?(?:>>|>&?)|&&|\|\||@?[({]|[;&|)},]")
    WORD_ENDERS = ";&|(){},>"
    ESCAPE_IN_QUOTES = re.compile(r'`.|\\"(?=[^\s),;])', re.DOTALL)

    def read_operator(self) -> str:
        return super().read_operator() or self.skip(_ASSIGNMENT_START)

    def read_word(self) -> list[Piece]:
        pieces = []
        if splat := self.skip(_SPLAT):
            pieces.append(Piece(text=f"${splat[1:]}", expands=True))
        elif here_string := _HERE_STRING.match(self.content, self.position):
            self.position = here_string.end()
            body = here_string["body"]
            if here_string["quote"] == '"' and "$" in body:
                body += UNCERTAIN
            pieces.append(Piece(text=body, quoted=True))
        return pieces + super().read_word()

    def ends_word(self) -> bool:
        if self.is_at("`") and self.skip(LINE_CONTINUATION):
            return True
        return super().ends_word()

    def read_piece(self) -> Piece:
        if self.is_at("`"):
            return self.read_escape()
        if self.is_at("'"):
            text = self.read_enclosed("'")
            if self.is_at("'"):  # In 'it''s', the doubled quote stands for one.
                text += "'"
            return Piece(text=text, quoted=True)
        return super().read_piece()

    def read_escape(self) -> Piece:
        if not self.is_at("`"):
            return super().read_escape()
        self.position += 1
        char = self.peek()
        self.position += len(char)
        return Piece(text=_ESCAPES.get(char, char), quoted=True)

    def read_reference(self, *, quoted: bool) -> str:
        if self.is_at("$(", "${"):
            return self.read_bracketed()
        variable = self.skip(_VARIABLE)
        if variable and not quoted:
            return variable + self.skip(_MEMBERS)
        return variable


# From tokens to nested groups

_CLOSERS = {"(": ")", "@(": ")", "{": "}", "@{": "}"}


@dataclass(frozen=True, kw_only=True)
class _Bracketed:
    """What stands between a pair of brackets."""

    keyword: str
    """This is the opening bracket, so that a group is told apart in the same way as a token."""
    span: Span
    nodes: list["_SyntaxNode"]


_SyntaxNode = ShellToken | _Bracketed


def parse(tokens: list[ShellToken]) -> list[Step]:
    """Return the steps of a PowerShell script."""
    return _block(_nest(TokenParser(tokens), closer=None))


def _nest(parser: TokenParser, closer: str | None) -> list[_SyntaxNode]:
    """Take the tokens up to `closer`, with each pair of brackets as one node."""
    nodes: list[_SyntaxNode] = []
    with parser.nested():
        while not parser.at_end():
            if closer and parser.accept(closer):
                break
            token = parser.take()
            if token.operator in _CLOSERS:
                inside = _nest(parser, _CLOSERS[token.operator])
                nodes.append(_Bracketed(keyword=token.operator, span=token.span, nodes=inside))
            elif ">" not in token.operator:
                nodes.append(token)
            elif parser.at_word():
                parser.skip_token()  # This is the file of a redirection.
    return nodes


def _inside(nodes: list[_SyntaxNode], opener: str) -> list[list[_SyntaxNode]]:
    """Return the contents of each group among `nodes` that opens with `opener`."""
    return [node.nodes for node in nodes if isinstance(node, _Bracketed) and node.keyword == opener]


def _has(nodes: list[_SyntaxNode], keyword: str) -> bool:
    return any(node.keyword.lower() == keyword for node in nodes)


# From groups to steps

_ASSIGNMENT = re.compile(
    r"(?:\[[^$]*+)?(?P<variable>\$[\w:]++)(?P<member>[^ =+*/-]*+) *+(?P<operation>[-+*/]?)="
)
_METHOD = re.compile(r"(?:\[void\])?(?P<variable>\$[\w:]++)\.(?P<name>\w++)", re.IGNORECASE)
_INCREMENT = re.compile(r"(?P<before>\$[\w:]++)(?:\+\+|--)|(?:\+\+|--)(?P<after>\$[\w:]++)")
_VARIABLE_CMDLET = re.compile(r"(?:set|new|remove|clear)-(?:variable|item)")
_EMPTINESS_TEST = re.compile(r"(?:-not |! ?)(?P<variable>\$[\w:]++)", re.IGNORECASE)
_CAST = re.compile(r"\[[\w.]++(?:\[\])?\]")
_NUMBER = re.compile(r"-?(?:\d++(?:\.\d++)?|\.\d++)(?:e-?\d++)?")
_SEPARATORS = ("\n", ";", "|", "&&", "||")
_CONTINUATIONS = ("elseif", "else", "catch", "finally", "{")


def _block(nodes: list[_SyntaxNode]) -> list[Step]:
    steps = []
    for statement in _split_statements(nodes):
        steps += _statement(statement)
    return steps


def _split_statements(nodes: list[_SyntaxNode]) -> list[list[_SyntaxNode]]:
    statements: list[list[_SyntaxNode]] = []
    is_open = False
    for node in nodes:
        if node.keyword == "\n" and is_open and _needs_operand(statements[-1][-1]):
            continue
        if node.keyword in _SEPARATORS:
            is_open = False
            continue
        continues_last = bool(statements) and node.keyword.lower() in _CONTINUATIONS
        if not is_open and not continues_last:
            statements.append([])
        statements[-1].append(node)
        is_open = True
    return statements


def _needs_operand(node: _SyntaxNode) -> bool:
    return node.keyword in (",", "+") or _ASSIGNMENT.fullmatch(node.keyword) is not None


def _statement(nodes: list[_SyntaxNode]) -> list[Step]:
    first = nodes[0]
    rest = nodes[1:]
    keyword = first.keyword.lower()
    blocks = _inside(nodes, "{")
    parentheses = _inside(nodes, "(")

    if target := _ASSIGNMENT.fullmatch(first.keyword):
        return _assignment(target, first.span, rest)
    if keyword == "param" and parentheses:
        return _parameter_defaults(parentheses[0])
    if keyword == "function" and blocks:
        return [_function(nodes)]
    if keyword == "if":
        return [_if(nodes)]
    if keyword == "switch" and blocks:
        return [_switch(blocks[-1])]
    if keyword in ("foreach", "for", "while", "do") and blocks:
        return [_loop(nodes)]
    if keyword in ("exit", "throw"):
        return [Exit()]
    if keyword == "return":
        return [Return()]
    if keyword in ("break", "continue"):
        return [Break()]
    if changes := _indirect_changes(nodes):
        return changes
    if keyword == "." and rest and isinstance(rest[0], ShellToken):
        return [Include(what=rest[0])]
    method = _METHOD.fullmatch(first.keyword)
    if method and parentheses:
        return _method_call(method, first.span, parentheses[0])
    if keyword == "try" and blocks:
        return _block(blocks[0]) + _optional_blocks(blocks[1:])
    if blocks:
        return _optional_blocks(blocks)
    if keyword == "start-process":
        return _start_process(rest)
    if tokens := _values(nodes):
        return [RunCommand(tokens=tokens)]
    return []


def _optional_blocks(blocks: list[list[_SyntaxNode]]) -> list[Step]:
    return [Alternatives.optional(_block(block)) for block in blocks]


def _if(nodes: list[_SyntaxNode]) -> Step:
    arms = [_block(block) for block in _inside(nodes, "{")]
    if not _has(nodes, "else"):
        arms.append([])
    tested = None
    if conditions := _inside(nodes, "("):
        written = " ".join(node.keyword for node in conditions[0])
        if test := _EMPTINESS_TEST.fullmatch(written):
            tested = variable_key(test["variable"])
    return Alternatives(arms=arms, tested_variable=tested)


def _switch(body: list[_SyntaxNode]) -> Step:
    arms = [_block(block) for block in _inside(body, "{")]
    if not _has(body, "default"):
        arms.append([])
    return Alternatives(arms=arms)


def _loop(nodes: list[_SyntaxNode]) -> Step:
    body = _block(_inside(nodes, "{")[0])
    heads = _inside(nodes, "(")
    if heads and heads[0] and nodes[0].keyword.lower() != "while":
        counter = heads[0][0].keyword.rstrip(" =")
        body.insert(0, Assignment.uncertain(variable_key(counter), nodes[0].span))
    return Loop(body=body)


def _function(nodes: list[_SyntaxNode]) -> Step:
    """Return a function. Its parameters stand after its name, or in a `param(…)` in its body."""
    body_nodes = _inside(nodes, "{")[-1]
    body = _block(body_nodes)
    declarations: list[_SyntaxNode] = []
    if after_name := _inside(nodes, "("):
        declarations = after_name[0]
        body = _parameter_defaults(declarations) + body
    else:
        for node, following in pairwise(body_nodes):
            if node.keyword.lower() == "param" and isinstance(following, _Bracketed):
                declarations = following.nodes
                break
    return FunctionDefinition(
        name=nodes[1].keyword.lower(),
        body=body,
        parameters=tuple(parameter.key for parameter in _parameters(declarations)),
    )


@dataclass(frozen=True, kw_only=True)
class _DeclaredParameter:
    key: str
    default: list[Step]
    """These steps give the parameter its default. There are none if it has no default."""


def _parameters(declarations: list[_SyntaxNode]) -> list[_DeclaredParameter]:
    between_commas: list[list[_SyntaxNode]] = [[]]
    for node in declarations:
        if node.keyword == ",":
            between_commas.append([])
        elif node.keyword != "\n":
            between_commas[-1].append(node)
    parameters = [_parameter(nodes) for nodes in between_commas]
    return [parameter for parameter in parameters if parameter is not None]


def _parameter(nodes: list[_SyntaxNode]) -> _DeclaredParameter | None:
    for index, node in enumerate(nodes):
        variable = re.search(r"\$\w++", node.keyword)
        if variable is None:
            continue  # This is a type or an attribute.
        default = []
        if target := _ASSIGNMENT.fullmatch(node.keyword):
            default = _assignment(target, node.span, nodes[index + 1 :])
        return _DeclaredParameter(key=variable_key(variable[0]), default=default)
    return None


def _parameter_defaults(declarations: list[_SyntaxNode]) -> list[Step]:
    steps = []
    for parameter in _parameters(declarations):
        steps += parameter.default
    return steps


def _assignment(target: re.Match[str], span: Span, nodes: list[_SyntaxNode]) -> list[Step]:
    """Return the steps of an assignment. `nodes` stand to the right of its `=`."""
    variable = target["variable"]
    key = variable_key(variable)
    can_follow = bool(nodes) and not target["member"] and target["operation"] in ("", "+")

    steps = []
    values = None
    if can_follow and all(_is_value(node) for node in nodes):
        values = _assigned_values(nodes, span)
    elif can_follow and not _ASSIGNMENT.fullmatch(nodes[0].keyword):
        steps = _statement(nodes)  # The variable gets the output of a command, which does run.

    is_array = values is not None and _is_array(nodes)
    if values is None:
        values = [ShellToken.uncertain(variable, span)]
    assignment = Assignment(
        name=key,
        span=span,
        values=values,
        is_array=is_array,
        appends=can_follow and target["operation"] == "+",
        exports=_is_in_environment(key),
        is_local=":" not in variable and not target["member"],
    )
    return [*steps, assignment]


def _is_array(nodes: list[_SyntaxNode]) -> bool:
    return _has(nodes, ",") or _has(nodes, "@(")


def _assigned_values(nodes: list[_SyntaxNode], span: Span) -> list[ShellToken] | None:
    """Return the items of an array, one value, or texts joined by `+`. Else return None."""
    values = _values([node for node in nodes if node.keyword != "+"])
    if _is_array(nodes) or len(values) == 1:
        return values
    pieces: list[Piece] = []
    for value in values:
        pieces += value.pieces
    if not any(piece.quoted for piece in pieces):
        return None  # This is a sum, or two arrays joined.
    return [ShellToken(span=span, pieces=tuple(pieces))]


def _method_call(method: re.Match[str], span: Span, arguments: list[_SyntaxNode]) -> list[Step]:
    """Return the step for `$list.Add(…)`. Other methods are passed over."""
    if method["name"].lower() not in ("add", "addrange"):
        return []
    key = variable_key(method["variable"])
    values = _values(arguments)
    return [Assignment(name=key, span=span, values=values, is_array=True, appends=True)]


def _indirect_changes(nodes: list[_SyntaxNode]) -> list[Step]:
    """Return steps for `$n++`, `Set-Variable` and the like, which make a variable uncertain."""
    keyword = nodes[0].keyword.lower()
    span = nodes[0].span
    if increment := _INCREMENT.fullmatch(keyword):
        variable = increment["before"] or increment["after"]
        return [Assignment.uncertain(variable_key(variable), span)]
    if variables := _unpacked_variables(nodes):
        return [Assignment.uncertain(variable_key(variable), span) for variable in variables]
    if keyword.endswith("::setenvironmentvariable"):
        return _change_by_name("env:", _first_argument(nodes), span)
    if not _VARIABLE_CMDLET.fullmatch(keyword):
        return []

    name = _first_argument(nodes)
    if keyword.endswith("-item") and not name.lower().startswith("env:"):
        return []  # The item is a file.
    return _change_by_name("", name, span)


def _unpacked_variables(nodes: list[_SyntaxNode]) -> list[str]:
    """Return the variables on the left of `$a, $b = 1, 2`, if the statement is of that kind."""
    if not nodes[0].keyword.startswith("$"):
        return []
    for index, node in enumerate(nodes):
        if _ASSIGNMENT.fullmatch(node.keyword):
            if nodes[index - 1].keyword != ",":
                return []
            left_side = " ".join(target.keyword for target in nodes[: index + 1])
            return re.findall(r"\$[\w:]++", left_side)
    return []


def _first_argument(nodes: list[_SyntaxNode]) -> str:
    """Return the first argument of a command that is no flag, with `env:\\A` as `env:A`."""
    arguments = nodes[1:]
    if arguments and isinstance(arguments[0], _Bracketed):
        arguments = arguments[0].nodes
    for token in _values(arguments):
        if not token.text.startswith("-"):
            return token.text.replace(":\\", ":")
    return ""


def _change_by_name(scope: str, name: str, span: Span) -> list[Step]:
    if "$" in name:  # The name is computed, as in a loader of .env files.
        return [Include(what=ShellToken.uncertain(f"what {name} names", span))]
    key = variable_key(scope + name)
    return [Assignment.uncertain(key, span, exports=_is_in_environment(key))]


def _start_process(nodes: list[_SyntaxNode]) -> list[Step]:
    """Return the program with its `-ArgumentList`, without Start-Process's own parameters."""
    by_parameter: dict[str, list[_SyntaxNode]] = {}
    parameter = ""  # What stands before any parameter is the program.
    for node in nodes:
        if re.fullmatch("-[A-Za-z]+", node.keyword):
            parameter = node.keyword.lower()
        else:
            by_parameter.setdefault(parameter, []).append(node)
    program = _values(by_parameter.get("-filepath", []) + by_parameter.get("", []))
    if not program:
        return []
    arguments = _values(by_parameter.get("-argumentlist", []) + by_parameter.get("-args", []))
    return [RunCommand(tokens=program + arguments, resplits_arguments=True)]


# Values


def _is_value(node: _SyntaxNode) -> bool:
    """Tell whether `node` can be part of a value, and is not the name of a command."""
    if isinstance(node, _Bracketed):
        return node.keyword in ("(", "@(")
    keyword = _CAST.sub("", node.keyword, count=1)
    if keyword.startswith("$"):
        return not node.operator
    return keyword in ("", ",", "+") or _NUMBER.fullmatch(keyword) is not None


def _values(nodes: list[_SyntaxNode]) -> list[ShellToken]:
    """Return the words of an array or of a command."""
    values = []
    previous = ""
    for node in nodes:
        if isinstance(node, _Bracketed):
            is_call = node.keyword == "(" and _METHOD.fullmatch(previous)
            if not is_call:
                values += _values_in_brackets(node)
        elif not node.operator:
            values += _without_cast(node)
        previous = node.keyword
    return values


def _without_cast(token: ShellToken) -> list[ShellToken]:
    """Return the word without a type such as `[int]` before it, or no word if that is all."""
    cast = _CAST.match(token.text)
    if cast is None or token.pieces[0].quoted:
        return [token]
    if cast[0] == token.text:
        return []
    return [token.without_start(cast.end())]


def _values_in_brackets(group: _Bracketed) -> list[ShellToken]:
    """Return the items of an array. Anything that has to be computed is one uncertain word."""
    nodes = [node for node in group.nodes if node.keyword not in ("\n", ";")]
    has_commas = _has(nodes, ",")
    if group.keyword == "@(" or (group.keyword == "(" and has_commas):
        if not _has(nodes, "+") and all(_is_value(node) for node in nodes):
            return _values(nodes)
        if has_commas and not _has(nodes, "-f"):
            mark = Piece(text=UNCERTAIN, quoted=True)
            return [value.with_pieces([*value.pieces, mark]) for value in _values(nodes)]
    return [ShellToken.uncertain("(…)", group.span)]
