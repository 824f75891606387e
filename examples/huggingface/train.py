"""Fine-tunes a small encoder to tell praise from blame. It knows nothing of cloudtrain."""

import transformers

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
THINGS = ["film", "book", "meal", "hotel", "concert", "phone", "lesson", "trip"]
VERDICTS = {"awful": 0, "dull": 0, "a waste": 0, "superb": 1, "lovely": 1, "a delight": 1}

(arguments,) = transformers.HfArgumentParser(
    transformers.TrainingArguments
).parse_args_into_dataclasses()
transformers.set_seed(arguments.seed)

tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2)
data = [
    {**tokenizer(f"The {thing} was {verdict}."), "label": label}
    for thing in THINGS
    for verdict, label in VERDICTS.items()
]

trainer = transformers.Trainer(model, arguments, train_dataset=data, processing_class=tokenizer)
trainer.train(resume_from_checkpoint=arguments.resume_from_checkpoint)
trainer.save_model()
