"""Export a saved model to TF Serving, TFLite or ONNX, and check the result."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from mmfusion_cli.common import MODEL_HELP, Result, given, load_model
from mmfusion_cli.data_options import add_scoring_options, load_scoring_data
from mmfusion_cli.tables import metrics_table


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("path", help="a .tflite or .onnx file, or a folder for TF Serving")
    parser.add_argument("--quantize", choices=["float16", "int8"], help="the type of a .tflite file's kernels")
    parser.add_argument("--streaming", action="store_true", help="one step of a recurrent model, with a state")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    parser.add_argument("--data", help="score the model and the artifact on this data, as 'evaluate' does")
    add_scoring_options(parser)


def run(arguments: Namespace) -> Result:
    import keras_mmfusion as mmf

    model = load_model(arguments.model)
    split = load_scoring_data(arguments, model.spec)[arguments.split] if arguments.data else None
    report = mmf.export(model, arguments.path, data=split, **given(arguments, "quantize", "streaming", "overwrite"))
    size = f"{report.size_bytes / 1000:,.0f} kB"
    if arguments.quantize:
        size += f" as {arguments.quantize}, from {report.float32_bytes / 1000:,.0f} kB"
    lines = [
        f"Wrote {report.path} ({report.format}, {size}).",
        f"It differs from Keras by at most {report.difference:.1e}, where {report.tolerance:g} is allowed.",
    ]
    for name, entry in report.description["inputs"].items():
        lines.append(f"  {name}: {entry['dtype']} [{', '.join(map(str, entry['shape']))}]")
    if model.padding_is_data:
        lines.append("These weights treat padding as data: pad as the original did, and give masks of ones.")
    if report.metrics:
        lines.append(metrics_table(report.metrics))
    return Result({**asdict(report), "path": str(report.path)}, "\n".join(lines))
