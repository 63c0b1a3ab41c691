cases:
  a refused draft is revised:
    inputs: {topic: the office is closed on Friday}
    replies:
      review/draft: [The office is closed on Friday., "The office is closed on Friday, 2 May."]
    answers:
      review/check: ["no", "yes"]
      review/changes: Add the date, which is 2 May.
    expect:
      output: The office is closed on Friday, 2 May.
      steps:
        review[1]/check: {question: {contains: The office is closed on Friday.}}
        review[2]/draft: {prompt: {contains: "Change it as follows: Add the date"}}
