"""The lexer and the parser of Windows batch files."""

import re
from collections.abc import Callable

from llmprofiles.base.origin import Span
from llmprofiles.launchers.scripts.lexer import (
    LINE_CONTINUATION,
    MAX_PIECES,
    Lexer,
    Piece,
    ShellToken,
    gap_pattern,
)
from llmprofiles.launchers.scripts.steps import (
    Alternatives,
    Assignment,
    CompoundLine,
    EndLocal,
    Exit,
    Goto,
    Include,
    Label,
    Loop,
    Return,
    RunCommand,
    SetLocal,
    Step,
    TokenParser,
    UnsetVariable,
)
from llmprofiles.parsing.arguments import UNCERTAIN
from llmprofiles.parsing.text import Text

# From text to tokens

_VARIABLE = re.compile(
    r"%%~?[a-z]{0,9}[A-Za-z]"  # A loop's variable: %%f
    r"|%[A-Za-z_][\w.-]*+(?::[^%\n]{1,99}+)?%"  # %NAME%, or %NAME:a=b%
    r"|%~?[a-z]{0,9}[0-9*]"  # An argument: %1, or %~dp0
    r"|![A-Za-z_][\w%.-]*+(?::[^!\n]{1,99}+)?!",  # Delayed expansion: !NAME!
    re.ASCII,
)
_WHOLE_LINE_COMMAND = re.compile(r"@?(?:set|echo|title)(?![^\s.:(])\(?", re.IGNORECASE)
_REST_OF_LINE = re.compile(r"""(?:"[^"\n]*+"?|\^.|[^"^\n&|<>]++)*+""", re.DOTALL)
_REST_OF_LINE_IN_BLOCK = re.compile(r"""(?:"[^"\n]*+"?|\^.|[^"^\n&|<>)]++)*+""", re.DOTALL)
_QUOTED_OR_ESCAPED = re.compile(r'(?P<quoted>"[^"\n]*+")|\^\n?(?P<escaped>.?)')


class CmdLexer(Lexer):
    """Splits a batch file."""

    GAP = gap_pattern(r"(?:::|@?rem(?!\S))[^\n]*+")
    OPERATOR = re.compile(r"\n\s*+|[0-9]?(?:>>|[<>]&?)|&&|\|\||[&|()]")
    WORD_ENDERS = "&|()<>"
    # Windows' programs take \" as a quote, unless it is the end of a folder's name.
    ESCAPE_IN_QUOTES = re.compile(r'\\"(?=[^\s)=]| ++[^\s"/-])')
    QUOTES_END_WITH_LINE = True

    def __init__(self, text: Text, locate: Callable[[int, int], Span]) -> None:
        super().__init__(text, locate)
        self.open_blocks = 0
        self.after_flag = False

    def read_special(self) -> list[ShellToken]:
        """Read `set`, `echo` or `title`, and the rest of its line as one word."""
        if self.after_flag:  # Then such a word is the flag's value.
            return []
        start = self.position
        name = self.skip(_WHOLE_LINE_COMMAND)
        if not name:
            return []
        command = self.word_token(start, [Piece(text=name.rstrip("("))])
        pattern = _REST_OF_LINE_IN_BLOCK if self.open_blocks else _REST_OF_LINE
        rest = self.skip(pattern).lstrip()
        return [command, self.word_token(self.position - len(rest), _pieces_of_line(rest))]

    def read_token(self) -> ShellToken:
        self.after_flag = self.is_at("-")
        token = super().read_token()
        if token.operator == "(":
            self.open_blocks += 1
        elif token.operator == ")" and self.open_blocks > 0:
            self.open_blocks -= 1
        return token

    def ends_word(self) -> bool:
        if self.is_at("^") and self.skip(LINE_CONTINUATION):
            return True
        return super().ends_word()

    def read_piece(self) -> Piece:
        if self.is_at("^"):
            return self.read_escape()
        return super().read_piece()

    def read_reference(self, *, quoted: bool) -> str:
        return self.skip(_VARIABLE)


def _pieces_of_line(line: str) -> list[Piece]:
    """Return the pieces of the rest of a `set`, where quotes are part of the value."""
    line = _QUOTED_OR_ESCAPED.sub(lambda match: match["quoted"] or match["escaped"], line)
    # Splitting on a group gives plain text and variables in turn.
    texts = re.split(f"({_VARIABLE.pattern})", line, maxsplit=MAX_PIECES)
    return [Piece(text=text, expands=index % 2 == 1) for index, text in enumerate(texts)]


# From tokens to steps

_SET = re.compile(r'(?:/(?P<switch>[ap]) *+)?(?P<quote>"?)(?P<name>[^=\n]++)=', re.IGNORECASE)
_EMPTINESS_TEST = re.compile(
    r"not defined (?P<undefined>\w++)|[%!](?P<compared>\w++)[%!] ?== ?", re.IGNORECASE
)
_COMPARISONS = ("==", "equ", "neq", "lss", "leq", "gtr", "geq")


def parse(tokens: list[ShellToken]) -> list[Step]:
    """Return the steps of a batch file."""
    if not any(token.text.lower() == "enabledelayedexpansion" for token in tokens):
        tokens = [_without_delayed_expansion(token) for token in tokens]
    return _CmdParser(tokens).parse_file()


def _without_delayed_expansion(token: ShellToken) -> ShellToken:
    """Make each `!NAME!` uncertain. It is plain text, unless the caller has turned expansion on."""
    pieces = []
    for piece in token.pieces:
        if piece.expands and piece.text.startswith("!"):
            piece = Piece(text=piece.text + UNCERTAIN, quoted=piece.quoted)
        pieces.append(piece)
    return token.with_pieces(pieces)


class _CmdParser(TokenParser):
    def accept_command(self, *names: str) -> bool:
        """Move past one of `names`, in any case and after any `@`. Tell whether it was there."""
        if self.peek().lower().lstrip("@") not in names:
            return False
        self.skip_token()
        return True

    def parse_file(self) -> list[Step]:
        steps: list[Step] = []
        while not self.at_end():
            line = self.parse_line()
            if len(line) > 1 or any(isinstance(step, Alternatives | Loop) for step in line):
                steps.append(CompoundLine(body=line))
            else:
                steps += line
            self.accept_command("\n", ")", "else")
        return steps

    def parse_line(self) -> list[Step]:
        steps: list[Step] = []
        with self.nested():
            while not self.at_end() and self.peek().lower() not in ("\n", ")", "else"):
                if self.accept("&&", "||"):
                    steps.append(Alternatives.optional(self.parse_statement()))
                elif not self.accept("&", "|"):
                    steps += self.parse_statement()
        return steps

    def parse_statement(self) -> list[Step]:
        if self.accept("("):
            return self.parse_block()
        if self.accept_command("if"):
            return [self.parse_if()]
        if self.accept_command("for"):
            self.take_until("do", "DO", "Do")
            self.accept_command("do")
            return [Loop(body=self.parse_line())]

        tokens = self.take_words()
        if not tokens:
            return []
        while self.accept("("):  # A bracket opens a block only where a command starts.
            self.take_until(")", "\n")
            self.accept(")")
            tokens += self.take_words()
        return _command(tokens)

    def parse_block(self) -> list[Step]:
        steps: list[Step] = []
        while not self.at_end() and not self.accept(")"):
            steps += self.parse_line()
            self.accept_command("\n", "else")
        return steps

    def parse_if(self) -> Step:
        self.accept_command("/i")
        start = self.position
        self.skip_condition()
        condition = " ".join(token.text for token in self.tokens[start : self.position])
        tested = None
        if test := _EMPTINESS_TEST.fullmatch(condition):
            tested = (test["undefined"] or test["compared"]).upper()

        then_arm = self.parse_line()
        else_arm = []
        if self.accept_command("else"):
            else_arm = self.parse_line()
        return Alternatives(arms=[then_arm, else_arm], tested_variable=tested)

    def skip_condition(self) -> None:
        """Move past the condition of an `if`. No keyword marks its end."""
        self.accept_command("not")
        if self.accept_command("exist", "defined", "errorlevel"):
            self.skip_token()
            return
        if self.at_end():
            return
        # A comparison is one token, `a==b`, unless spaces stand around its operator.
        left = self.take()
        if self.accept_command(*_COMPARISONS):
            self.skip_token()
        elif not self.at_end():
            right = self.tokens[self.position]
            ends_in_operator = bool(left.pieces) and left.pieces[-1].text.endswith("==")
            if ends_in_operator or right.text.startswith("=="):
                self.skip_token()


def _command(tokens: list[ShellToken]) -> list[Step]:
    """Return the steps of a command. Builtins that change variables or the path have their own."""
    name = tokens[0].text.lower().lstrip("@")
    arguments = tokens[1:]
    target = arguments[0].text.lower() if arguments else ""
    if name.startswith(":"):
        return [Label(name=name)]
    if name == "set" and arguments:
        return _set(arguments[0])
    if name == "goto" or name.startswith("goto:"):
        return [_goto(name.partition(":")[2] or target)]
    if name == "exit" and target == "/b":
        return [Return()]
    if name == "exit":
        return [Exit()]
    if name == "setlocal":
        return [SetLocal()]
    if name == "endlocal":
        return [EndLocal()]
    if name == "call" and arguments:
        has_flags = any(token.text.startswith("-") for token in arguments)
        if target.endswith((".bat", ".cmd")) and not has_flags:
            return [Include(what=arguments[0])]
        return [RunCommand(tokens=arguments)]
    return [RunCommand(tokens=tokens)]


def _goto(target: str) -> Step:
    label = ":" + target.lstrip(":")
    if label == ":eof":
        return Return()
    if "%" in label or "!" in label:
        return Goto(label=None)
    return Goto(label=label)


def _set(line: ShellToken) -> list[Step]:
    """Return the steps for the rest of a `set` line, such as `A=1`, `"A=1"` or `/p A=Which?`."""
    match = _SET.match(line.word.marked)
    if match is None:
        if "%" in line.text:  # As in `set %%a`, which a loader of .env files runs.
            return [Include(what=line)]
        return []
    name = match["name"].upper()
    if name.startswith(("%", "!")):
        return [Include(what=line)]

    value = line.without_start(match.end())
    if match["quote"]:
        value = _without_closing_quote(value)
    switch = (match["switch"] or "").lower()
    is_computed = switch == "a" and not value.text.strip().isdigit()
    if is_computed or switch == "p":
        name = name.strip(" +-*/")  # As in `set /a K+=1`.
        value = ShellToken.uncertain(f"%{name}%", line.span)

    if not value.text:
        return [UnsetVariable(name=name)]
    return [Assignment(name=name, span=line.span, values=[value], exports=True)]


def _without_closing_quote(value: ShellToken) -> ShellToken:
    if not value.pieces or '"' not in value.pieces[-1].text:
        return value
    *others, last = value.pieces
    return value.with_pieces([*others, last.with_text(last.text.rpartition('"')[0])])
