"""Score scikit-learn's breast cancer data as a torch tensor, on CUDA if there is one."""

import torch
from sklearn.datasets import load_breast_cancer

import xfscore

data = load_breast_cancer()
device = "cuda" if torch.cuda.is_available() else "cpu"
X = torch.as_tensor(data.data, device=device)
y = torch.as_tensor(data.target, device=device)

scores = xfscore.fscore(X, y)  # A tensor on X's device.
best = xfscore.select(scores, k=10)

print(f"Breast cancer data: {len(X)} tumours, {len(scores)} features, scored on {scores.device}.")
print("The features that best tell malignant from benign:\n")
print("F-score  feature")
for index in best.tolist():
    print(f"{scores[index]:7.3f}  {data.feature_names[index]}")
