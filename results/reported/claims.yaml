# What the papers claim, for tables/verdicts.md. Every cell of porta.csv and comp.csv is a claim too, without being
# listed. `table` is the number of our table, and `row` a label in its reported part. docs/results.md has the format.
tolerances:  # fixed before any run at the papers' scale
  cost: 0.03
  gain: 0.5
  speed: 0.25
  noise: 0.1
measured_as:
  GFLOPs: gmacs_paper
  Test-dev accuracy: accuracy
  Average score: Mean
same_rows:
  CoMP, CIM: CoMP, CIP+CIT
  CoMP, CIM+MPS: CoMP, CAS+RE+HI

papers:
  porta.csv:
    title: PORTA
    timed_on: L40S
    readings:  # each by the labels of ours that it leaves out
      formula: 'PORTA \(released\)'
      code: 'PORTA(?! \(released\))'
    stand_in_ratios: {0.55: 0.4, 0.6: 0.5, 0.65: 0.6}
    open:
      - {table: 9, because: "our sources name neither the figure's model, nor its sparsity, nor its task"}
      - {table: 12, because: "our sources do not say which recalls the mean covers"}
    statements:
      - says: At 65%, PORTA's mean over Table 3's eight columns is 21.5% above Wanda's.
        of: {table: 1, row: PORTA, ratio: 0.65, column: Mean}
        over: {row: Wanda}
        measure: percent
        stated: "21.5"
        note: The two CIFAR columns supply 91% of that lead.
      - says: At 65%, it is 12.6% above SparseGPT's.
        of: {table: 1, row: PORTA, ratio: 0.65, column: Mean}
        over: {row: SparseGPT}
        measure: percent
        stated: "12.6"
      - says: At 65%, PORTA scores 31.38 on ImageNet where Wanda scores 30.06.
        of: {table: 1, row: PORTA, ratio: 0.65, column: ImageNet}
        over: {row: Wanda}
        stated: "1.32"
      - says: At 65%, PORTA scores 31.38 on ImageNet where SparseGPT scores 25.96.
        of: {table: 1, row: PORTA, ratio: 0.65, column: ImageNet}
        over: {row: SparseGPT}
        stated: "5.42"
      - says: At 55%, PORTA has the best TR@1, as the README marks it.
        of: {table: 1, row: PORTA, ratio: 0.55, column: TR@1}
        best: true
        bound: at least
      - says: At 55%, PORTA is best on CIFAR-10, as the README marks it.
        of: {table: 1, row: PORTA, ratio: 0.55, column: CIFAR-10}
        best: true
        bound: at least
      - says: Accuracy falls only beyond 70% sparsity.
        open: the paper does not say how much of a fall counts
        note: At 65% its own mean is 42.06, of the dense model's 78.48.
      - says: PORTA prunes 3.96 times as fast as SparseGPT, or about 4 times.
        of: {table: 10, row: SparseGPT, column: Seconds}
        over: {row: PORTA}
        measure: quotient
        stated: "3.96"
      - says: PORTA prunes 2.06 times as fast as ECoFLaP.
        of: {table: 10, row: ECoFLaP, column: Seconds}
        over: {row: PORTA}
        measure: quotient
        stated: "2.06"
      - says: PORTA takes about 195 seconds.
        of: {table: 10, row: PORTA, column: Seconds}
        measure: value
        stated: "195"
      - says: PORTA's score stays within 1% across calibration sets.
        of: {table: 9, row: PORTA, column: Mean}
        measure: spread
        bound: at most
        stated: "1"
      - says: Wanda's varies by up to 5% across them.
        of: {table: 9, row: Wanda, column: Mean}
        measure: spread
        bound: at most
        stated: "5"
      - says: SparseGPT's varies by up to 5% across them.
        of: {table: 9, row: SparseGPT, column: Mean}
        measure: spread
        bound: at most
        stated: "5"
      - says: At uniform ratios, PORTA's score beats Wanda's.
        of: {table: 7, row: "PORTA, allocation=Uniform", ratio: 0.6, column: Mean}
        over: {row: "Wanda, allocation=Uniform"}
        bound: at least
      - says: PORTA's ratios add to its own score.
        of: {table: 7, row: "PORTA, allocation=PORTA", ratio: 0.6, column: Mean}
        over: {row: "PORTA, allocation=Uniform"}
        bound: at least
      - says: PORTA's ratios add to Wanda's score.
        of: {table: 7, row: "Wanda, allocation=PORTA", ratio: 0.6, column: Mean}
        over: {row: "Wanda, allocation=Uniform"}
        bound: at least
        note: They add 4.01 on CIFAR-100, against 1.14 to PORTA's own score, though they are nearly uniform.
      - says: The full method is the ablation's best, on average.
        of: {table: 7, row: "PORTA, allocation=PORTA", ratio: 0.6, column: Mean}
        best: true
        bound: at least
      - says: The full method is the ablation's best on ImageNet.
        of: {table: 7, row: "PORTA, allocation=PORTA", ratio: 0.6, column: ImageNet}
        best: true
        bound: at least
      - says: Wanda's score at ECoFLaP's ratios is ECoFLaP, so the two tables should agree on it.
        of: {table: 7, row: "Wanda, allocation=ECoFLaP", ratio: 0.6, column: CIFAR-100}
        over: {table: 1, row: ECoFLaP}
        stated: "0.00"
        arithmetic: true
      - says: The diagonal approximation loses under 0.15%.
        of: {table: 8, row: "PORTA, full covariance", ratio: 0.6, column: Mean}
        over: {row: "PORTA, full method"}
        measure: percent
        bound: at most
        stated: "0.15"
        note: It holds if points are meant, as the loss is 0.11 of those.
      - says: Assuming a zero mean costs only 0.02 points, 63.64 against 63.62.
        of: {table: 8, row: "PORTA, mean centering", ratio: 0.6, column: Mean}
        over: {row: "PORTA, full method"}
        bound: at most
        stated: "0.02"
      - says: With the full covariance, the mean recall is 63.73.
        of: {table: 8, row: "PORTA, full covariance", ratio: 0.6, column: Mean}
        measure: value
        stated: "63.73"
      - says: PORTA's ScienceQA average, 54.30, is that of its three context columns.
        of: {table: 2, row: PORTA, ratio: 0.5, column: {TXT: 2163, IMG: 2017, "NO": 61}}
        measure: value
        stated: "54.30"
        arithmetic: true
        note: The columns hold one right answer more than the average.
      - says: Text layers have a wider range of activations than vision layers, 7.11 against 3.73.
        figure: dispersion
        measure: quotient
        stated: "1.91"
        open: our sources do not define the range

  comp.csv:
    title: CoMP
    open:
      - {table: 4, column: GFLOPs, because: "the paper's rows do not share one dense count, and it gives none"}
      - {table: 4, part: clip-coco, because: "the paper does not say which fine-tuned CLIP it starts from"}
      - {table: 5, column: GFLOPs, because: "the paper's rows do not share one dense count, and it gives none"}
      - {table: 5, part: vqa, because: "only VQAv2's server can score test-dev, and our table scores the validation set"}
      - {table: 6, column: TFLOPs, because: "the paper does not say what it counts, or on which prompts"}
      - {table: 6, because: "our sources do not name the six benchmarks of the average"}
    statements:
      - says: On NLVR2 at 0.85, CoMP leads MADTP by 3.51 points.
        of: {table: 3, row: "CoMP, collaborative", ratio: 0.85, column: Accuracy}
        over: {row: "MADTP, token"}
        stated: "3.51"
      - says: At 0.8, CoMP beats simple joint pruning.
        of: {table: 3, row: "CoMP, collaborative", ratio: 0.8, column: Accuracy}
        over: {row: "SJP, MADTP then UPop"}
        bound: at least
      - says: At 0.7, CoMP beats UPop.
        of: {table: 3, row: "CoMP, collaborative", ratio: 0.7, column: Accuracy}
        over: {row: "UPop, parameter"}
        bound: at least
      - says: SJP at 0.8 is the same in the main table and in the ablation.
        of: {table: 11, row: "SJP, ablation baseline", ratio: 0.8, column: Accuracy}
        over: {table: 3, row: "SJP, MADTP then UPop"}
        stated: "0.00"
        arithmetic: true
        note: We take the ablation's for the simultaneous form.
      - says: CIP adds 0.39 points to SJP.
        of: {table: 11, row: "CoMP, CIP", ratio: 0.8, column: Accuracy}
        over: {row: "SJP, ablation baseline"}
        stated: "0.39"
        note: That is under one standard error of NLVR2's accuracy, as is CIT's gain.
      - says: CIT adds 0.41 points to SJP.
        of: {table: 11, row: "CoMP, CIT", ratio: 0.8, column: Accuracy}
        over: {row: "SJP, ablation baseline"}
        stated: "0.41"
      - says: CIM, which is CIP with CIT, adds 0.72 points to SJP.
        of: {table: 11, row: "CoMP, CIM", ratio: 0.8, column: Accuracy}
        over: {row: "SJP, ablation baseline"}
        stated: "0.72"
      - says: MPS, which is CAS with RE and HI, adds 1.02 points to CIM.
        of: {table: 11, row: "CoMP, CIM+MPS", ratio: 0.8, column: Accuracy}
        over: {row: "CoMP, CIM"}
        stated: "1.02"
      - says: CAS adds to CIM.
        of: {table: 11, row: "CoMP, CAS", ratio: 0.8, column: Accuracy}
        over: {row: "CoMP, CIM"}
        bound: at least
        note: The rows with CAS end at the full method's score, so they must include CIM.
      - says: RE adds 0.78 points to CAS.
        of: {table: 11, row: "CoMP, CAS+RE", ratio: 0.8, column: Accuracy}
        over: {row: "CoMP, CAS"}
        stated: "0.78"
      - says: HI adds 0.60 points to CAS and RE.
        of: {table: 11, row: "CoMP, CAS+RE+HI", ratio: 0.8, column: Accuracy}
        over: {row: "CoMP, CAS+RE"}
        stated: "0.60"
      - says: On LLaVA at 0.62, CoMP leads fine-tuned DART by 1.06 points.
        of: {table: 6, row: "CoMP, collaborative", ratio: 0.62, column: Average score}
        over: {row: "DART, fine-tuned"}
        stated: "1.06"
      - says: There it leads fine-tuned VisionZip by 1.59 points.
        of: {table: 6, row: "CoMP, collaborative", ratio: 0.62, column: Average score}
        over: {row: "VisionZip, fine-tuned"}
        stated: "1.59"
      - says: There it leads fine-tuned PDrop by 4.03 points.
        of: {table: 6, row: "CoMP, collaborative", ratio: 0.62, column: Average score}
        over: {row: "PDrop, fine-tuned"}
        stated: "4.03"
      - says: On Flickr30k, MADTP's ratio 0.7 leaves 30% of BLIP's FLOPs.
        of: {table: 4, part: blip-flickr, row: "MADTP, token", ratio: 0.7, column: GFLOPs}
        measure: value
        stated: "46"
        arithmetic: true
        note: That would be 46 of the 153.2 that UPop reports; the paper gives no dense count.
      - says: On COCO captions, it leaves 30%.
        of: {table: 5, part: captions, row: "MADTP, token", ratio: 0.7, column: GFLOPs}
        measure: value
        stated: "20"
        arithmetic: true
        note: That would be 20 of UPop's 65.7.
      - says: On VQAv2, it leaves 30%.
        of: {table: 5, part: vqa, row: "MADTP, token", ratio: 0.7, column: GFLOPs}
        measure: value
        stated: "56"
        arithmetic: true
        note: That would be 56 of UPop's 186.1.
      - says: LLaVA's ratio 0.46 leaves 54% of the dense model's FLOPs.
        of: {table: 6, row: "CoMP, collaborative", ratio: 0.46, column: TFLOPs}
        over: {row: Dense, ratio: 0}
        measure: quotient
        stated: "0.540"
        arithmetic: true
      - says: In BLIP's vision layer 10, the tokens that the two kinds of score favour overlap by under 30%.
        figure: {series: overlap, layer: 10}
        measure: value
        bound: at most
        stated: "30"
        open: our sources do not define the measure
      - says: In layer 2, 75% of the least important parameters still sway the token scores.
        figure: {series: sway, layer: 2}
        measure: value
        bound: at least
        stated: "75"
        open: our sources do not define the measure
