"""What differs between the languages: names, literals, targets and the files of a package."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from typing import ClassVar

from treesmith.compiler.toolchain.targets import TARGETS, Target, find_target, get_host
from treesmith.errors import DataError, ModelError
from treesmith.exporters.packages import identifiers
from treesmith.exporters.packages.interface import Field, Interface
from treesmith.model.signature import Value

MAX_NAME_PART_LENGTH = 60
MAX_NAME_PART_COUNT = 12
# A JVM method holds 64 KiB of code, and a class file's string 65,535 bytes of up to 6 a character.
MAX_JAVA_CONSTANT_COUNT = 5000
MAX_JAVA_LITERAL_LENGTH = 10_000


class Language(ABC):
    """Templates receive an instance as `language`."""

    default_targets: ClassVar[tuple[str, ...]] = ("x86_64-linux", "aarch64-linux", "aarch64-macos")
    format_identifier: Callable[[str], str] = staticmethod(str)
    reserved_identifiers: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, name: str, target_names: Iterable[str] | None) -> None:
        self.package_name = self.format_package_name(name)
        self.targets = self.select_targets(target_names)

    @abstractmethod
    def format_package_name(self, name: str) -> str:
        """Return `name` if it is valid in this language, or else a valid name that resembles it."""

    @abstractmethod
    def list_templates(self) -> dict[str, str]:
        """Return each source file's template in codegen/packages, by its path in the package."""

    @abstractmethod
    def get_library_path(self, name: str, target: Target) -> str:
        """Return the path in the package of the library for the target `name`."""

    def list_libraries(self) -> dict[str, Target]:
        return {self.get_library_path(*item): item[1] for item in self.targets.items()}

    def select_targets(self, names: Iterable[str] | None) -> dict[str, Target]:
        if names is None:
            selected = {get_host(), *map(find_target, self.default_targets)}
        else:
            selected = set(map(find_target, [names] if isinstance(names, str) else names))
        if not selected or TARGETS["wasm32"] in selected:
            raise DataError("targets must name native platforms; for WebAssembly, export to node")
        return {name: target for name, target in TARGETS.items() if target in selected}

    def check_limits(self, interface: Interface) -> None:  # noqa: B027
        """Refuse a model that the language's compiler would refuse."""

    def assign_field_identifiers(self, interface: Interface) -> dict[str, Field]:
        names = [field.name for field in interface.fields]
        assigned = identifiers.assign_identifiers(
            names, self.format_identifier, self.reserved_identifiers
        )
        return dict(zip(assigned, interface.fields, strict=True))

    def format_literal(self, value: Value) -> str:
        if isinstance(value, str):
            return self.format_string(value)
        return str(value).lower()

    def format_string(self, text: str, escaped: str = "") -> str:
        """Return a literal on one line, with invisible characters and `escaped` ones escaped."""

        def format_character(character: str) -> str:
            if character in '"\\':
                return "\\" + character
            is_unescaped = character.isprintable() and character not in escaped
            return character if is_unescaped else self.escape_character(ord(character))

        return '"' + "".join(map(format_character, text)) + '"'

    def escape_character(self, code: int) -> str:
        units = chr(code).encode("utf-16-be", "surrogatepass").hex(" ", 2)
        return "".join(f"\\u{unit}" for unit in units.split())

    def format_comment(self, value: Value) -> str:
        """Return a literal that cannot end a documentation comment or add markup to it."""
        if isinstance(value, str):
            return self.format_string(value, escaped="*@`")
        return self.format_literal(value)


class Java(Language):
    default_targets = (*Language.default_targets, "x86_64-windows")
    format_identifier = staticmethod(identifiers.format_camel_case)
    # The methods of Object, and the other methods of Features.
    reserved_identifiers = identifiers.JAVA_KEYWORDS | {
        *("clone", "equals", "finalize", "getClass", "hashCode", "notify", "notifyAll", "toString"),
        *("wait", "yield", "getNumber", "setNumber", "setMissing", "setText"),
    }

    def format_package_name(self, name: str) -> str:
        parts = [part.lower() for part in _split_name(name, r"[./]", "A-Za-z0-9_", "_")]
        parts = ["_" * part[0].isdigit() + part for part in parts]
        # Only the JDK may define packages under these roots.
        parts[0] += "_" * (parts[0] in ("java", "javax", "jdk", "sun"))
        return ".".join(part + "_" * (part in identifiers.JAVA_KEYWORDS) for part in parts)

    @property
    def package_path(self) -> str:
        return self.package_name.replace(".", "/")

    def list_templates(self) -> dict[str, str]:
        classes = ("Model", "Features", "RefusedValueException", "NativeLibrary", "Scratch")
        directory = f"src/main/java/{self.package_path}"
        sources = {f"{directory}/{name}.java": f"java/{name}.java" for name in classes}
        return {"pom.xml": "java/pom.xml"} | sources

    def get_library_path(self, name: str, target: Target) -> str:
        return f"src/main/resources/{self.package_path}/native/{name}{target.suffix}"

    def check_limits(self, interface: Interface) -> None:
        counts = {"features": interface.feature_count, "classes": len(interface.labels)}
        for noun, count in counts.items():
            if count > MAX_JAVA_CONSTANT_COUNT:
                raise ModelError(
                    f"the model has {count:,} {noun}, and a Java package holds at most "
                    f"{MAX_JAVA_CONSTANT_COUNT:,}; use `treesmith compile` and the C functions"
                )

    def format_literal(self, value: Value) -> str:
        if isinstance(value, str) and len(value) > (size := MAX_JAVA_LITERAL_LENGTH):
            parts = (value[start : start + size] for start in range(0, len(value), size))
            return f'String.join("", {", ".join(map(self.format_string, parts))})'
        return super().format_literal(value) + "L" * (type(value) is int)

    def escape_character(self, code: int) -> str:
        # javac expands \u000a before it reads the literal.
        return f"\\{code:03o}" if code < 256 else super().escape_character(code)

    def format_comment(self, value: Value) -> str:
        literal = super().format_literal(value)
        return re.sub(r"[*@<>&\\]", lambda match: f"&#{ord(match[0])};", literal)


class Go(Language):
    format_identifier = staticmethod(identifiers.format_pascal_case)

    def format_package_name(self, name: str) -> str:
        parts = _split_name(name, "/", "A-Za-z0-9._-", "-")
        # The go command gives these elements a meaning, and reserves the others as whole paths.
        parts = [part + "model" * bool(_GO_SPECIAL_ELEMENT.fullmatch(part)) for part in parts]
        if parts[0] in _GO_RESERVED_ROOTS:
            parts[0] += "model"
        return "/".join(parts)

    @property
    def import_name(self) -> str:
        """The package clause: the module path's last element, before any major version."""
        last = re.sub(r"/v[0-9]+$", "", self.package_name).rpartition("/")[2]
        name = re.sub("[^a-z0-9]", "", last.lower())
        is_reserved = name in identifiers.GO_KEYWORDS | {"main", "init", "documentation"}
        return "model" * name[0].isdigit() + name + "model" * is_reserved

    def list_templates(self) -> dict[str, str]:
        files = ("go.mod", "model.go", "record.go", "native.go", "nocgo.go")
        return {file: f"go/{file}" for file in files}

    def select_targets(self, names: Iterable[str] | None) -> dict[str, Target]:
        """cgo cannot select by C library, so one archive serves each system and machine."""
        targets: dict[tuple[str, str], tuple[str, Target]] = {}
        for name, target in super().select_targets(names).items():
            targets.setdefault(
                (target.system.removesuffix("-musl"), target.machine), (name, target)
            )
        return dict(targets.values())

    def get_library_path(self, name: str, target: Target) -> str:
        # `go mod vendor` copies no subdirectory without Go files.
        return f"model-{name}.a"

    def escape_character(self, code: int) -> str:
        code = _replace_surrogate(code)
        return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"

    def supports_json_tags(self, interface: Interface) -> bool:
        """Whether tags match each field to its own feature's key, and to no other.

        encoding/json ignores a tag with other characters, and matches keys in any letter case.
        """
        names = [field.name for field in interface.fields]
        counts = Counter(map(str.casefold, interface.feature_names))
        if any(counts[name.casefold()] > 1 for name in names):
            return False
        pattern = re.compile(r"[A-Za-z0-9!#$%&()*+./:;<=>?@\[\]^_{|}~ -]+")
        return "-" not in names and all(map(pattern.fullmatch, names))


class Rust(Language):
    format_identifier = staticmethod(identifiers.format_snake_case)
    reserved_identifiers = identifiers.RUST_KEYWORDS

    def format_package_name(self, name: str) -> str:
        name = _split_name(name, None, "A-Za-z0-9_-", "-")[0].lower()
        reserved = identifiers.RUST_KEYWORDS | {"alloc", "core", "proc_macro", "std", "test"}
        is_reserved = name.replace("-", "_") in reserved
        name = "model-" * name[0].isdigit() + name + "-model" * is_reserved
        return re.sub("([_-])[_-]+", r"\1", name)

    def list_templates(self) -> dict[str, str]:
        sources = {
            f"src/{name}.rs": f"rust/{name}.rs" for name in ("lib", "record", "error", "ffi")
        }
        return {"Cargo.toml": "rust/Cargo.toml", "build.rs": "rust/build.rs"} | sources

    def get_library_path(self, name: str, target: Target) -> str:
        # Archives of one name in two crates would shadow each other on the linker's search path.
        return f"native/{name}/lib{self.package_name}-native.a"

    def escape_character(self, code: int) -> str:
        return f"\\u{{{_replace_surrogate(code):x}}}"

    def format_comment(self, value: Value) -> str:
        return f"`{super().format_comment(value)}`"


class Node(Language):
    def format_package_name(self, name: str) -> str:
        is_scoped = re.fullmatch("@[^/]+/[^/]+", name)
        parts = _split_name(name, "/" if is_scoped else None, "A-Za-z0-9._-", "-")
        name = "@" * (len(parts) == 2) + "/".join(parts).lower()
        return name + "-model" * (name in _NODE_RESERVED_NAMES)

    def list_templates(self) -> dict[str, str]:
        return {file: f"node/{file}" for file in ("package.json", "index.js", "index.d.ts")}

    def select_targets(self, names: Iterable[str] | None) -> dict[str, Target]:
        if names is not None:
            raise DataError("a Node package is WebAssembly, which runs everywhere; omit targets")
        return {"wasm32": TARGETS["wasm32"]}

    def get_library_path(self, name: str, target: Target) -> str:
        return "model.wasm"


LANGUAGES: dict[str, type[Language]] = {"java": Java, "go": Go, "rust": Rust, "node": Node}

_GO_SPECIAL_ELEMENT = re.compile(r"vendor|testdata|(?i:con|prn|aux|nul|com[1-9]|lpt[1-9])")
# The go command's patterns, and the roots of the standard library.
_GO_RESERVED_ROOTS = frozenset(
    """C all archive bufio builtin bytes cmd cmp compress container context crypto database debug
    embed encoding errors expvar flag fmt go hash html image index internal io iter log main maps
    math mime net os path plugin reflect regexp runtime slices sort std strconv strings structs sync
    syscall testing text time tool toolchain type unicode unique unsafe weak work""".split()  # noqa: SIM905
)
# npm's own, and Node's built-in modules, which an import would resolve to first.
_NODE_RESERVED_NAMES = frozenset(
    """favicon.ico node_modules assert async_hooks buffer child_process cluster console constants
    crypto dgram diagnostics_channel dns domain events fs http http2 https inspector module net os
    path perf_hooks process punycode querystring readline repl stream string_decoder sys timers tls
    trace_events tty url util v8 vm wasi worker_threads zlib""".split()  # noqa: SIM905
)


def _split_name(name: str, separator: str | None, allowed: str, filler: str) -> list[str]:
    """Split at the pattern `separator` into parts that start and end with a letter or digit.

    `filler` replaces characters outside the class `allowed`. Without any part, it is "model".
    """
    unaccented = "".join(
        character
        for character in unicodedata.normalize("NFKD", name)
        if not unicodedata.combining(character)
    )
    parts = [
        re.sub(rf"[^{allowed}]+|\.\.+", filler, part)[:MAX_NAME_PART_LENGTH].strip("._-")
        for part in (re.split(separator, unaccented) if separator else [unaccented])
    ]
    return list(filter(None, parts))[:MAX_NAME_PART_COUNT] or ["model"]


def _replace_surrogate(code: int) -> int:
    return 0xFFFD if 0xD800 <= code <= 0xDFFF else code
