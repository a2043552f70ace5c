"""Tables 1 and 2 of the LensNet paper (Bai et al. 2025): PSNR, SSIM and LPIPS (AlexNet) of whole frames."""

PUBLISHED = {
    "DiffuserCam": {
        "wiener": (7.33, 0.083, 0.770),
        "gd": (13.27, 0.432, 0.585),
        "nesterov": (12.16, 0.394, 0.518),
        "fista": (11.09, 0.341, 0.554),
        "admm": (12.76, 0.442, 0.541),
        "apgd": (12.13, 0.385, 0.518),
        "tiknet": (19.75, 0.720, 0.221),
        "flatnet": (21.16, 0.720, 0.231),
        "lenslessgan": (22.51, 0.737, 0.193),
        "udn": (20.00, 0.688, 0.250),
        "mwdn": (25.74, 0.816, 0.132),
        "lensnet": (27.46, 0.863, 0.099),
    },
    "MWDNs": {
        "wiener": (9.44, 0.045, 0.731),
        "gd": (16.70, 0.503, 0.429),
        "nesterov": (17.06, 0.671, 0.362),
        "fista": (16.25, 0.697, 0.368),
        "admm": (17.76, 0.638, 0.343),
        "apgd": (17.34, 0.448, 0.439),
        "tiknet": (26.57, 0.913, 0.075),
        "flatnet": (19.08, 0.841, 0.178),
        "lenslessgan": (27.49, 0.913, 0.077),
        "udn": (26.98, 0.908, 0.081),
        "mwdn": (31.74, 0.957, 0.030),
        "lensnet-three-down": (25.68, 0.910, 0.084),
        "lensnet-no-recb": (30.36, 0.945, 0.044),
        "lensnet-fixed-psf": (31.92, 0.954, 0.031),
        "lensnet": (33.22, 0.960, 0.024),
    },
}
TABLES = {
    "table1": list(PUBLISHED["DiffuserCam"]),
    "table2": ["lensnet-three-down", "lensnet-no-recb", "lensnet-fixed-psf", "lensnet"],
}
CAVEAT = (
    "Published figures are PSNR / SSIM / LPIPS (AlexNet) from Bai et al. 2025, after training on the full data sets; "
    "they were not measured here. Their release differs from the cited methods: its TikNet has no Tikhonov step, its "
    "LenslessGAN no discriminator, its UDN no physics, and its MWDN a random PSF."
)
