"""`mirage bench`."""

import argparse

from mirage_sdk.backends.choose import open_backend
from mirage_sdk.cli import common
from mirage_sdk.diagnostics import benchmark


def register(commands: common.Commands) -> None:
    """Add the command."""
    parser = common.add_command(commands, "bench", run)
    add = parser.add_argument
    add("--size", nargs="+", choices=benchmark.SIZES, default=["1080p"])
    add("--faces", nargs="+", type=int, default=[1], help="faces in the frame (default: 1)")
    add("--interface", nargs="+", choices=benchmark.INTERFACES, default=["protect"])
    add("--streams", type=common.positive_int, default=1, help="cameras at once (default: 1)")
    add("--close-up", action="store_true", help="one face that fills the frame")
    add("--frames", type=common.positive_int, default=200, help="timed calls (default: 200)")
    add("--threads", type=int, default=0, help="CPU threads (default: one for each core)")
    add("--json", type=common.json_path, metavar="FILE.json", help="also write the figures here")
    common.add_protector_arguments(parser)


def run(options: argparse.Namespace) -> int:
    """Time the Protector on this machine."""
    results = []
    for interface in options.interface:
        pixel_format = "nv12" if interface == "nv12" else "bgr"
        timer = benchmark.TimedBackend(open_backend(options.engine, options.threads))
        with common.make_protector(options, engine=timer, pixel_format=pixel_format) as protector:
            results += [
                benchmark.measure(
                    protector,
                    timer,
                    benchmark.Case(interface, size, faces, options.streams, options.close_up),
                    options.frames,
                )
                for size in options.size
                for faces in ([1] if options.close_up else options.faces)
            ]
    cells = [[f"{v:.1f}" if isinstance(v, float) else v for v in row.values()] for row in results]
    common.print_table(list(results[0]), cells)
    if options.json:
        common.write_json(options.json, results)
    return 0
