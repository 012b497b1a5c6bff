"""Two simulated sounds in two bases: a few cosines hold a note, and a few wavelets a click."""

import numpy as np
from matplotlib.figure import Figure

import leastwise as lw

t = np.arange(1_024) / 16_000
sounds = {
    "note": np.cos(2 * np.pi * 220 * t) + 0.5 * np.cos(2 * np.pi * 440 * t),
    "click": np.exp(-np.abs(t - 0.03) / 0.001) * np.sin(2 * np.pi * 500 * (t - 0.03)),
}
bases = {"cosines": "cosine(t, 255)", "wavelets": 'wavelet(t, 8, kind="db4")'}

figure = Figure(figsize=(10, 5), layout="constrained")
for (wave, shares), (sound, pressure) in zip(figure.subplots(2, 2), sounds.items(), strict=True):
    wave.plot(1_000 * t, pressure, color="0.3")
    wave.set(title=f"A {sound}", xlabel="ms")
    for (basis, term), colour in zip(bases.items(), ("#0072b2", "#d55e00"), strict=True):
        model = lw.fit({"t": t, "pressure": pressure}, f"pressure ~ {term}")
        # The columns are orthogonal, so each one's energy goes as its squared t statistic.
        energy = np.sort(model.coefficients["statistic"].to_numpy()[1:] ** 2)[::-1]
        held = np.cumsum(energy) / energy.sum() * model.statistics[0]["r_squared"]
        print(f"{sound:5} in {basis:8}: the largest 6 terms hold {held[5]:.0%} of the energy")
        shares.plot(range(1, 41), held[:40], label=basis, color=colour)
    shares.set(xlabel="largest terms kept", ylabel="share of the energy", ylim=(0, 1.05))
    shares.legend()
figure.savefig("sound.png")
