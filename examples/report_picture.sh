#!/bin/sh
# Draws docs/report.png: the report on the simulated houses, wide, and on a phone in the dark.
# It needs chromium. Run it from the top of the repository.
set -eu
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

leastwise select examples/houses.csv price --report "$folder/price.html" -q >/dev/null
cat >"$folder/both.html" <<'HTML'
<!DOCTYPE html>
<style>
body { display: flex; gap: 16px; margin: 16px; background: #dde1e6; }
iframe { height: 972px; border: 0; border-radius: 10px; }
</style>
<iframe src="price.html" width="900"></iframe>
<iframe src="price.html#case" width="390" style="color-scheme: dark"></iframe>
HTML
# Chromium runs as root only without its sandbox.
sandbox=$([ "$(id -u)" != 0 ] || echo --no-sandbox)
chromium --headless $sandbox --hide-scrollbars --user-data-dir="$folder/profile" \
  --window-size=1338,1004 --screenshot="$folder/both.png" "file://$folder/both.html" 2>/dev/null
python - "$folder/both.png" <<'PYTHON'
import sys
from PIL import Image

picture = Image.open(sys.argv[1]).convert("RGB")
picture.quantize(256).save("docs/report.png", optimize=True)
PYTHON
