"""CO2 at Mauna Loa as a trend plus seasons. Each period is predicted from those before it."""

from pathlib import Path

import leastwise as lw

found = lw.select(
    Path(__file__).with_name("co2.csv"),
    'co2 ~ poly(date, 1..4) + fourier(date, 1..4, period="1y")',
    folds=lw.Folds(time="date"),
)
print(found)
found.plot("fit").savefig("co2.png")
