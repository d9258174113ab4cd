title: NLVR2
kind: nlvr
dataset: nlvr2
