"""Protobuf schemas, as a registry gives them, become descriptors."""

import base64
import binascii
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

# Importing it registers the well-known files, which a schema may import with no reference.
import confluent_kafka.schema_registry.protobuf  # noqa: F401
import grpc_tools  # type: ignore[import-untyped]
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet

_COMPILE_SECONDS = 30
_IMPORT = re.compile(r"""\bimport\s*(?:public|weak)?\s*["']([^"']+)["']""")
_NAME = "stream-agent-schema.proto"


def load(schema: str, references: dict[str, str]) -> tuple[FileDescriptor, FileDescriptorProto]:
    """Each is a descriptor in base64, or text. `references` follow those that they need."""
    pool = descriptor_pool.DescriptorPool()
    files: dict[str, FileDescriptorProto] = {}

    def add_well_known(names: Iterable[str]) -> None:
        for name in names:
            if name not in files and (known := _well_known(name)):
                add(name, FileDescriptorProto.FromString(known.serialized_pb))

    def add(name: str, file: FileDescriptorProto) -> None:
        add_well_known(file.dependency)
        file.name, files[name] = name, file
        pool.Add(file)

    for name, given in *references.items(), ("", schema):
        if name in files:
            continue
        try:
            file = FileDescriptorProto.FromString(base64.b64decode(given, validate=True))
        except (binascii.Error, ValueError):
            add_well_known(_IMPORT.findall(given))
            file = _compile(given, files.values())
        add(name, file)
    return pool.FindFileByName(""), files[""]


def _well_known(name: str) -> FileDescriptor | None:
    try:
        found: FileDescriptor = descriptor_pool.Default().FindFileByName(name)
    except KeyError:
        return None
    return found


def _compile(text: str, known: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    """Raises ValueError for the schema's fault, and OSError for the machine's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / _NAME).write_text(text, "utf-8")
        (folder / "known").write_bytes(FileDescriptorSet(file=known).SerializeToString())
        # In a process of its own, as it reports faults only on stderr.
        command = [sys.executable, "-m", f"{grpc_tools.__name__}.protoc", "-I.", _NAME]
        command += ["--descriptor_set_in=known", "--descriptor_set_out=compiled"]
        try:
            done = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=_COMPILE_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError("protoc takes too long") from None
        if done.returncode:
            faults = re.findall(rf"^{_NAME}:(?!.*warning)(.*)", done.stderr, re.MULTILINE)
            raise ValueError(faults[0]) if faults else OSError(f"protoc: {done.stderr[-200:]}")
        (file,) = FileDescriptorSet.FromString((folder / "compiled").read_bytes()).file
    _put_map_entries_last(file.message_type)
    return file


def _put_map_entries_last(messages: Iterable[DescriptorProto]) -> None:
    """A message's index counts only those that the text declares."""
    for message in messages:
        message.nested_type.sort(key=lambda each: each.options.map_entry)
        _put_map_entries_last(message.nested_type)
