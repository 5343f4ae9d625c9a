"""Train two of the recorded MNIST runs again, and require their recorded accuracy."""

from keras_asni.comparison.training import Run
from keras_asni.studies import mnist
from keras_asni.studies.paper.runs import execute

# Another processor rounds differently, and training amplifies that to the spread between seeds.
TOLERANCE = 0.015

result = mnist.recorded()["mnist-32"]
for record in result.chosen:
    if record["method"] == "asni" and record["seed"] < result.setting.first_scored_seed + 2:
        repeated = execute(result.setting, Run("asni", record["lam"], record["seed"]))
        expected, actual = record["test"]["accuracy"], repeated["test"]["accuracy"]
        print(f"seed {record['seed']}: recorded {expected}, actual {actual}")
        assert abs(actual - expected) < TOLERANCE
