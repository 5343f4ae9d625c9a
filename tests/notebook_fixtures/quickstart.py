import dataclasses

from keras_asni.studies import digits, semi_supervised

_quick = semi_supervised.PROFILES["quick"]
semi_supervised.PROFILES["quick"] = _quick._replace(
    tasks=[dataclasses.replace(_quick.tasks[0], step_count=320)], seed_count=1
)
digits.PROFILES["quick"] = {"epochs": 10, "seeds": 2, "lams": [0.1]}
