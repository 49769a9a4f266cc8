"""Export a saved model to TF Serving, TFLite or ONNX, and check the result."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import asdict
from typing import Any

from mmfusion_cli.common import MODEL_HELP, Result, given, load_model, option
from mmfusion_cli.data_options import add_scoring_options, load_scoring_data
from mmfusion_cli.tables import metrics_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("path", help="a .tflite or .onnx file, or a folder for TF Serving")
    add = parser.add_argument
    add("--static", action="store_true", default=None, help="fix the shapes to one sample of the model's window")
    add("--steps", type=_steps, metavar="N | STREAM=N,...", help="like --static, with a window of these steps")
    add("--masks", action=BooleanOptionalAction, help="for a static artifact; default: only if --data needs them")
    add(
        "--quantize",
        choices=["float16", "int8", "full_int8"],
        help="the type of a .tflite file's kernels; full_int8 also computes in integers, and needs --data",
    )
    add("--streaming", action="store_true", help="one step of a recurrent model, with a state")
    add("--cumulative", action="store_const", const="cumulative", dest="streaming", help="stream with no window")
    add("--waveform", action="store_true", help="take 16 kHz sound in place of log-mel features")
    add("--overwrite", action="store_true", help="replace the file if it exists")
    add("--data", help="score the model and the artifact on this data, as 'evaluate' does")
    add_scoring_options(parser)


def _steps(text: str) -> Any:
    return int(text) if text.isdecimal() else dict(map(option, text.split(",")))


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf

    model = load_model(arguments.model)
    split = load_scoring_data(arguments, model.spec)[arguments.split] if arguments.data else None
    options = given(arguments, "masks", "quantize", "streaming", "waveform", "overwrite")
    static = arguments.static if arguments.steps is None else arguments.steps
    report = mmf.export(model, arguments.path, static=static, data=split, **options)
    size = f"{report.size_bytes / 1000:,.0f} kB"
    if arguments.quantize:
        size += f" as {arguments.quantize}, from {report.float32_bytes / 1000:,.0f} kB"
    amount = ("{:.1e} on average" if arguments.quantize == "full_int8" else "at most {:.1e}").format(report.difference)
    lines = [
        f"Wrote {report.path} ({report.format}, {size}).",
        f"It differs from Keras by {amount}, where {report.tolerance:g} is allowed.",
    ]
    for name, entry in report.description["inputs"].items():
        lines.append(f"  {name}: {entry['dtype']} [{', '.join(map(str, entry['shape']))}]")
    if report.arena_bytes:
        lines.append(f"It passed in TFLite Micro too, with an arena of {report.arena_bytes:,} bytes.")
    if report.micro_fault:
        lines.append(f"It has not passed in TFLite Micro. {report.micro_fault}")
    if lengths := report.description.get("length_inputs"):
        lines.append("If the server batches requests, use the signature 'lengths'. In place of the masks it takes:")
        lines += [f"  {name}: int32 [batch]" for name in lengths.values()]
    if model.padding_is_data:
        lines.append("These weights treat padding as data: pad as the original did, and give masks of ones.")
    if report.metrics:
        lines.append(metrics_table(report.metrics))
    return Result({**asdict(report), "path": str(report.path)}, "\n".join(lines))
