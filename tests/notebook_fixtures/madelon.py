from keras_asni.studies import madelon

madelon.PROFILES["quick"][madelon.Problem(1_000, 800)] |= {
    "step_count": 200,
    "seed_count": 2,
    "search_seed_count": 2,
    "lams": (0.1,),
}
