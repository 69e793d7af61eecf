"""The phantom, written in the layout of each labelled set."""

import struct

import numpy as np
from PIL import Image
from scipy.io import savemat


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
    """Heidelberg's raw export, whose pixels are linear in reflectivity."""
    count, rows, columns = bscans.shape
    bscan_header = 256 + 17 * 4 * columns
    header = struct.pack(
        "<12s3i3d2i2did4sqii",
        *(b"HSF-OCT-103", columns, count, rows, lateral_mm, between_mm, axial_mm),
        *(8, 8, 1.0, 1.0, 30, 0.0, b"OD", 0, 3, bscan_header),
    )
    if patient:  # born on 1970-01-31, and scanned on 2026-01-05 at 09:30
        header = header[:88] + struct.pack("<q", 134120790000000000) + header[96:]
        header += struct.pack("<36x24sd", patient, 25599)
    parts = [header.ljust(2048, b"\0"), bytes(64)]
    for k, bscan in enumerate(bscans):
        y, width = 5 - between_mm * k, columns * lateral_mm
        head = struct.pack("<12si4d2i", b"HSF-BS-103", bscan_header, 1, y, 1 + width, y, 17, 256)
        linear = np.exp(bscan / 255 * 8.285 - 8.3) - 2.44e-4
        parts += [head.ljust(bscan_header, b"\0"), linear.astype("<f4").tobytes()]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(parts))
