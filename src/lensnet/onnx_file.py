"""A model as an ONNX graph. Fourier transforms become matrix products; see `optics.matrix_spectrum`."""

import copy
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from lensnet.devices import seeded
from lensnet.errors import OutputError, SettingsError, import_extra
from lensnet.io.files import replacing
from lensnet.metrics.fidelity import psnr
from lensnet.models.model import Model
from lensnet.optics.display import colour_cast, find_exposure
from lensnet.optics.point_source import psf_convolution
from lensnet.optics.resampling import match_channels, to_tensor
from lensnet.optics.separable import SeparableCamera
from lensnet.simulation.captures import Simulator
from lensnet.simulation.scenes import procedural_scene
from lensnet.solvers.deconvolver import SOLVERS, Deconvolver
from lensnet.solvers.psf_deconvolver import PsfDeconvolver

LEAST_AGREEMENT = 60.0  # dB
_CPU = ["CPUExecutionProvider"]


class _Whole(nn.Module):
    def __init__(self, model: Model, captures: Tensor, typical: bool) -> None:
        super().__init__()
        source = copy.deepcopy(model.module).cpu()
        if typical and type(source) is PsfDeconvolver and not model.display.linear:
            source, _ = source.for_files_like(captures[:1])
        self.module, self.display = source.suited_to(captures), model.display
        self.size, self.exposure = model.framing.picture_size(captures), model.exposure
        self.view = model.module.field_of_view(self.size)

    def forward(self, captures: Tensor) -> Tensor:
        camera, captures = self.module.camera, captures / self.exposure if self.exposure else captures
        *_, (_, light) = self.module.steps(*self.module.preprocess(captures))
        light = light / colour_cast(camera, light) if self.display.white_balance else light
        exposure = light.new_ones(()) if self.exposure else find_exposure(camera, light)
        pictures = self.module.develop(light, None if self.display.linear else exposure, self.size)
        return self.display.apply(pictures, self.view)


def require_exportable(model: Model, typical: bool) -> None:
    """Given `typical` captures, `auto` can take their noise for that of all, and so a fixed number of steps."""
    if model.method in SOLVERS and model.method != "wiener" and not (typical and model.method == "auto"):
        raise SettingsError(
            f"{model.method} decides from each capture when to stop, so it cannot be exported. "
            "Export the PSF, with --capture for auto; or a model from calibrate or train."
        )
    if isinstance(getattr(model.module, "camera", None), SeparableCamera):
        raise SettingsError("A FlatCam's captures are turned by splines, which ONNX lacks. Run it with lensnet.")


@torch.no_grad()
def write_onnx(model: Model, path: Path, captures: Tensor, typical: bool) -> float:
    """Returns how closely, in dB, ONNX Runtime follows PyTorch on three `captures`. A file that does not is dropped."""
    names = "onnxruntime", "onnxscript", "onnx_ir", "onnx_ir.passes.common"
    runtime, _, ir, passes = (import_extra(name, "export", "Exporting") for name in names)
    whole = _Whole(model, captures, typical).eval()
    if typical and isinstance(solver := whole.module, Deconvolver) and not solver.preconditioner:
        solver.settle_noise(solver.preprocess(captures[:1])[0])
    expected = whole(captures)  # this also computes all that does not depend on the capture
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            whole,
            (captures[:2],),
            input_names=["captures"],
            output_names=["pictures"],
            dynamic_shapes=({0: torch.export.Dim("N")},),
            optimize=False,
            verbose=False,
        )
    traced = program.model_proto  # type: ignore[union-attr]
    with replacing(path) as partial:
        # The runtime folds constants many times faster than the exporter, and at this level keeps to standard ONNX.
        folding = runtime.SessionOptions()
        folding.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        folding.optimized_model_filepath, folding.log_severity_level = str(partial), 3
        runtime.InferenceSession(traced.SerializeToString(), folding, _CPU)
        folded = ir.load(partial, "protobuf")
        for domain in folded.opset_imports.keys() - {one.domain for one in traced.opset_import}:
            del folded.opset_imports[domain]  # the runtime's own, which others refuse
        passes.DeduplicateHashedInitializersPass()(folded)
        ir.save(folded, partial, "protobuf")
        session = runtime.InferenceSession(partial, providers=_CPU)
        parts = [session.run(None, {"captures": part.numpy()})[0] for part in captures.split([1, 2])]
        agreement = float(psnr(torch.cat([torch.from_numpy(part) for part in parts]), expected).min())
        if not agreement >= LEAST_AGREEMENT:
            raise OutputError(
                f"{path} was not kept: ONNX Runtime agrees with PyTorch to {agreement:.0f} dB, "
                f"under {LEAST_AGREEMENT:.0f}. Train this model for longer, or export another method."
            )
    return agreement


@torch.no_grad()
def sample_captures(model: Model, channels: int) -> Tensor:
    """Like real ones. Noise would saturate the picture, and any two programs would agree."""
    camera = getattr(model.module, "camera", None)
    with seeded(0):
        scenes = torch.stack([procedural_scene(model.framing.capture_size, channels) for _ in range(3)])
        if camera and camera.noise_growth.numel():
            return match_channels(Simulator(copy.deepcopy(camera).cpu())(scenes), channels).contiguous()
    if model.module.psf() is not None and (psf := match_channels(to_tensor(model.psf()), channels)).any():
        scenes = psf_convolution(psf / psf.sum((1, 2), keepdim=True).clamp(min=1e-9))(scenes)
    return (scenes * (0.5 * camera.exposure.cpu() / scenes.mean() if camera else 1)).contiguous()
