from collections.abc import Callable, Sequence
from typing import TypedDict

from typing_extensions import TypeAlias

# A string is split as by a shell, and so is the list of a call of torch's.
Flags: TypeAlias = str | list[str]

class Inline(TypedDict):
    cpp: list[bytes]
    c: list[bytes]
    cuda: list[bytes]
    functions: list[tuple[str, str]] | None
    torch_headers: bool
    torch_error_handling: bool
    gil_not_used: bool
    is_cell: bool

class TorchCall(TypedDict):
    build_folder: str
    is_python_module: bool
    is_standalone: bool
    wants_pch: bool

class PackageCall(TypedDict):
    file_name: str
    is_in_place: bool
    names_its_libraries: bool
    has_limited_api: bool
    python_flags: list[str]
    common_flags: list[str]
    device_link_flags: list[str] | None
    bundle: list[str]
    all_sources: list[str]

class Request(TypedDict):
    name: str
    sources: list[str]
    inline: Inline | None
    deps: list[str]
    cflags: Flags
    cuda_flags: Flags
    ldflags: Flags
    include_dirs: list[str]
    cuda_archs: str | None
    torch_call: TorchCall | None
    package_call: PackageCall | None
    gpu_home: str | None
    common_gpu_flags: Flags | None
    force: bool
    timeout: float | None
    is_in_batch: bool

class TritonRequest(TypedDict):
    name: str
    file: str
    text: bytes | None
    library_dirs: list[str]
    include_dirs: list[str]
    libraries: list[str]
    flags: list[str]
    suffix: str
    is_module: bool

class Torch(TypedDict):
    root: str
    loader: str
    version: str
    cuda: str | None
    hip: str | None
    rocm: str | None
    built_for: str
    cxx11_abi: bool
    pybind11_abi: list[tuple[str, str]]
    gpus: Callable[[], list[tuple[int, int]]]
    amd_gpus: Callable[[], list[str]] | None

class Host(TypedDict):
    python_tag: str
    platform: str
    glibc: str | None
    windows_home: str | None
    compiler: str | None
    package_flags: str | None
    import_path: list[str]
    prefix: str
    site_packages: str
    include_dirs: list[str]
    packages: dict[str, list[str]]
    torch: Torch | None
    background_command: list[str]
    is_notebook: bool
    check_stop: Callable[[], None]

class Wanted(TypedDict):
    project: str
    version: str
    base_url: str
    own_tag: str
    supported_tags: list[str]
    folder: str
    extensions: list[str]
    requirements: list[str]
    needs_torch: bool
    may_use_torch: bool
    root: str
    declared: list[str]
    include_dirs: list[str]

class Loading:
    def __init__(self, request: Request | TritonRequest, host: Host, verbose: bool) -> None: ...
    def offer(self) -> tuple[str, str, str, list[str]]: ...
    def refuse(self, error: ImportError) -> None: ...

class NamedLock:
    def __init__(self, subject: str) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

VERSION: str

def build(request: Request | TritonRequest, host: Host, verbose: bool) -> tuple[str, bool, str]: ...
def build_into(
    target: str,
    project: str,
    variables: dict[str, str],
    request: Request,
    host: Host,
    verbose: bool,
) -> bool: ...
def kernels(library: str) -> tuple[str, list[str]]: ...
def disassemble(library: str, kernel: str, as_ptx: bool, host: Host) -> str: ...
def compile_commands(request: Request, host: Host) -> str: ...
def read_cell(text: bytes) -> tuple[str, bool, str, list[str] | None]: ...
def check(request: Request, host: Host) -> None: ...
def listed_sources(file: str, key: str) -> list[str]: ...
def version_in(file: str) -> str: ...
def local_version(host: Host) -> str: ...
def fetch_wheel(wanted: Wanted, host: Host) -> tuple[str | None, list[str], bool, str]: ...
def finish_wheel(wheel: str, sources: str, needs_torch: bool, host: Host) -> None: ...
def translate_again(
    python: str,
    project: str,
    variables: dict[str, str],
    sources: list[str],
    library: str,
    host: Host,
) -> str | None: ...
def library_for(name: str, file: str, host: Host) -> str: ...
def explain(name: str, library: str, error: ImportError, host: Host) -> ImportError: ...
def registrations(library: str) -> tuple[bool, list[str]] | None: ...
def arch_flags(flags: list[str], host: Host) -> list[str]: ...
def search_paths(request: Request, host: Host) -> tuple[list[str], list[str]]: ...
def cuda_home(host: Host) -> str | None: ...
def rocm_home(host: Host) -> str | None: ...
def cuda_include_dir(host: Host) -> str: ...
def driver_folders() -> list[str]: ...
def judge_compiler(command: str, host: Host) -> tuple[bool, str | None, str]: ...
def has_sycl_arguments(loader: str) -> bool: ...
def keep_copy(name: str, library: str) -> str: ...
def place_copy(library: str, target: str) -> None: ...
def show_sources(request: Request) -> list[str]: ...
def default_build_root() -> str: ...
def build_folder(name: str, host: Host) -> str: ...
def command_prefix(launcher: str) -> str | None: ...
def precompiles_for_inductor(header: str, command: str) -> bool: ...
def ninja_launcher(launcher: str) -> str | None: ...
def run_path_flag(cuda_home: str) -> str | None: ...
def is_wrappers(path: str) -> bool: ...
def routed_ninja(text: bytes, launcher: str) -> bytes: ...
def run_background_job(job: bytes) -> None: ...
def main(argv: list[str], describe: Callable[[Sequence[str]], Host]) -> int: ...
