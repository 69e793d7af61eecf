"""The phantom, written in the layout of each labelled set."""

import numpy as np
from PIL import Image
from scipy.io import savemat

from tests.support.device_files import vol


def write_duke(folder, eye):
    """Only the first B-scan is labelled, and expert 2 draws a row lower."""
    layers = eye.surfaces.transpose(1, 2, 0).round() + 1
    layers[:, :, 1:] = layers[:, :20] = layers[3, 200:210] = np.nan
    images = eye.volume.bscans.transpose(1, 2, 0)
    mat = {"images": images, "manualLayers1": layers, "manualLayers2": layers + 1}
    for subject in range(1, 11):
        savemat(folder / f"Subject_{subject:02}.mat", mat | {"manualFluid1": 0.0 * images})
    return folder


def write_kermany(folder, image, mask, index="id,patient,split\na,1,train\nb,2,test\n"):
    for kind, pixels, suffix in (("images", image, "jpg"), ("masks", mask, "png")):
        (folder / kind).mkdir(parents=True)
        for name in "ab":
            Image.fromarray(pixels).save(folder / kind / f"{name}.{suffix}", quality=95)
    (folder / "index.csv").write_text(index)
    return folder


def write_retouch(folder, name, bscans, labels, spacing="0.0113 0.00387 0.12"):
    inside = folder / "RETOUCH-TrainingSet" / name
    inside.mkdir(parents=True)
    for stem, volume in (("oct", bscans), ("reference", labels)):
        volume.tofile(inside / f"{stem}.raw")
        (inside / f"{stem}.mhd").write_text(
            "ObjectType = Image\nNDims = 3\nBinaryData = True\nBinaryDataByteOrderMSB = False\n"
            f"ElementSpacing = {spacing}\nDimSize = {' '.join(map(str, volume.shape[::-1]))}\n"
            f"ElementType = MET_{'UCHAR' if volume.itemsize == 1 else 'USHORT'}\n"
            f"ElementDataFile = {stem}.raw\n"
        )
    return folder


def write_vol(path, bscans, axial_mm, lateral_mm, between_mm=0.12, patient=b""):
    """Heidelberg's raw export."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(vol(bscans, (between_mm, axial_mm, lateral_mm), patient=patient))
