title: Your open questions
kind: vqa
