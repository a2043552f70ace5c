// The PSF's pattern, spectrum and histogram.
import { $, request } from "./common.js";

export async function showPsf(camera) {
  const psf = camera && (await request("psf").then((response) => response.json(), () => null)); // not every network has one
  $("psf").hidden = !psf;
  if (!psf) return;
  $("psf-image").src = psf.image;
  $("psf-spectrum").src = psf.spectrum;
  $("psf-shape").textContent = `${psf.shape[0]} × ${psf.shape[1]}, ${psf.shape[2] === 1 ? "grey" : "colour"}`;
  const { width, height } = $("histogram"), pen = $("histogram").getContext("2d");
  const heights = psf.histogram.map(Math.log1p), step = width / heights.length;
  pen.clearRect(0, 0, width, height);
  pen.fillStyle = "#6cb6ff";
  heights.forEach((value, bin) => pen.fillRect(bin * step, height, step - 1, (-height * value) / Math.max(...heights)));
}
