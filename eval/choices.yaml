title: Your multiple-choice questions
kind: scienceqa
