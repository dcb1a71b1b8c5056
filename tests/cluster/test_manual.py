import manual
from support import ENVIRONMENT, grammar_sentences


def test_the_examples_run_on_this_machine(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(ENVIRONMENT, "SPARK_LOCAL_IP", "127.0.0.1")
    manual.texts()
    manual.columns()
    manual.write("text/part.txt", sentences := grammar_sentences(300))
    changes = {"hdfs://nn": str(tmp_path), "spark://master:7077": "'local[2]'", "workers 16 --threads 4": "workers 2"}
    frame = spark.createDataFrame([(sentence,) for sentence in sentences], ["text"])
    manual.follow("spark", {"spark": spark, "frame": frame}, changes | {"workers=16": "workers=2"})
