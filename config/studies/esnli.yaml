# Which words of a premise and a hypothesis decide an NLI model's label, and are they those that people highlighted?
# The file has one row for each annotator of a pair, with highlights as word numbers from 0.
datasets:
  esnli:
    path: ../../data/esnli/esnli_sample.jsonl
    fields: [premise, hypothesis]
    columns: {id: pairID, label: gold_label}
    labels: [contradiction, entailment, neutral]   # in the model's order
    test: 200
    references:
      highlights:
        kind: positions
        columns: {premise: Sentence1_Highlighted, hypothesis: Sentence2_Highlighted}
        description: words that crowd workers highlighted (Camburu et al. 2018)

models:
  minilm: {id: cross-encoder/nli-MiniLM2-L6-H768}

methods: [omenn, occlusion, gradient_x_input, attention, chefer]
