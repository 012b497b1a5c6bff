"""A photograph's 8×8 blocks in the cosine basis. Each block is one output of a single fit."""

import numpy as np
import pywt.data
from matplotlib.figure import Figure

import leastwise as lw

image = pywt.data.camera()[80:208, 170:298]
blocks = image.reshape(16, 8, 16, 8).transpose(0, 2, 1, 3).reshape(256, 64)
outputs = {f"block{k}": block for k, block in enumerate(blocks)}
table = dict(zip(("row", "col"), np.indices((8, 8)).reshape(2, 64), strict=True)) | outputs

figure = Figure(figsize=(11, 3.2), layout="constrained")
*panels, last = figure.subplots(1, 4)
for panel, order in zip(panels, (1, 2, 4), strict=True):
    model = lw.fit(table, f"{' + '.join(outputs)} ~ cosine(row, col, {order})")
    fitted = model.predict(table).drop("flag").to_numpy().T
    title = f"{len(model.terms)} of 64 terms, RMSE {np.sqrt(np.mean((fitted - blocks) ** 2)):.1f}"
    print(title)
    rebuilt = fitted.reshape(16, 16, 8, 8).transpose(0, 2, 1, 3).reshape(128, 128)
    panel.imshow(rebuilt, cmap="gray", vmin=0, vmax=255)
    panel.set(title=title, xticks=[], yticks=[])
last.imshow(image, cmap="gray", vmin=0, vmax=255)
last.set(title="the photograph", xticks=[], yticks=[])
figure.savefig("image_blocks.png")
