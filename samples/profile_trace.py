"""Traces the digit classifier, and asks where its time goes. Usage: profile_trace.py [FOLDER]"""

import sys
from pathlib import Path

import actorflow

digits = Path(__file__).parent / "digits"
folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build")
folder.mkdir(parents=True, exist_ok=True)

engine = actorflow.Engine(threads=2)
model = engine.load(digits / "digits.onnx")
inputs = model.with_random_inputs()
model.run(inputs)  # The first run is slower, so the trace starts after it.

engine.start_trace(folder / "digits.trace")
for _ in range(20):
    model.run(inputs)
engine.stop_trace()

profile = actorflow.profile(folder / "digits.trace")
print(profile)

# Each table is a list of dicts, ready for pandas.DataFrame(profile.nodes).
longest = profile.nodes[0]["name"]
prediction = profile.what_if(f"node:{longest}=2")
print(f"With '{longest}' twice as fast, a step would be {prediction['speedup']:.2f} times as fast.")

profile.write_html(folder / "profile.html", "digits")
print(f"Open {folder / 'profile.html'} in a browser.")
