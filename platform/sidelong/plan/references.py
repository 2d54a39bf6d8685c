"""What a module's source refers to: the modules that it imports, and the files that it may read."""

import ast
import contextlib
import re
import warnings

from sidelong.plan.input_files import names_output

IMPORT_PATH = re.compile(r"([A-Za-z_]\w*)(?:\.\w+)*:[A-Za-z_][\w./-]*")
"""`module:Name`, with the top-level module as its group."""

_NEVER_TRUE_ON_IMPORT = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")
_TAKE_PATHS = {"Path", "open", "join", "joinpath", "with_name", "listdir", "scandir", "walk", "ImageFolder"}
_WRITE = re.compile(r"write.*|save.*|to_(csv|json)|imwrite|touch|mkdir|makedirs|unlink|FileHandler|print")
_WRITING_MODE = re.compile(r"[wax][bt+]*")
_LIKE_A_PATH = re.compile(r"[^\n]*(\.[A-Za-z]\w{0,11}|\w/[^\n]*)")


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _text(node: ast.AST) -> str | None:
    """A string as it is written, with * for each field of an f-string."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(part) or "*" for part in node.values)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _writes(node: ast.AST) -> bool:
    if isinstance(node, ast.Assign):
        return any(names_output(ast.unparse(target).rpartition(".")[2]) for target in node.targets)
    if isinstance(node, ast.keyword):
        return names_output(node.arg or "")
    if not isinstance(node, ast.Call):
        return False
    if _called(node) == "open":
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        return any(_WRITING_MODE.fullmatch(_text(argument) or "") for argument in arguments)
    return _WRITE.fullmatch(_called(node)) is not None


class References:
    def __init__(self, source: bytes) -> None:
        self.imports: set[str] = set()
        """Top-level names."""
        self.computes_imports = False
        """Whether it imports by a name that is known only when it runs."""
        self.paths: set[str] = set()
        """Strings that may name files or folders to read, perhaps with wildcards."""
        # A module that cannot be parsed cannot be imported either, and says so then.
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            self._visit(ast.parse(source))

    def _visit(self, node: ast.AST, is_path: bool = False, is_written: bool = False) -> None:
        if isinstance(node, ast.Import):
            self.imports |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            self.imports.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Call) and _called(node) in ("import_module", "__import__") and node.args:
            top = (_text(node.args[0]) or "*").partition(".")[0]
            self.imports |= {top} if top.isidentifier() else set()
            self.computes_imports |= "*" in top
        elif (text := _text(node)) is not None:
            if match := IMPORT_PATH.fullmatch(text):
                self.imports.add(match[1])
            elif not is_written and (_LIKE_A_PATH.fullmatch(text) or (is_path and "*" not in text)):
                self.paths.add(text)
            return

        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE_ON_IMPORT:
            children = list(node.orelse)
        joins = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
        takes_paths = joins or (isinstance(node, ast.Call) and _called(node) in _TAKE_PATHS)
        is_written = is_written or _writes(node)
        for child in children:
            self._visit(child, takes_paths, is_written)
