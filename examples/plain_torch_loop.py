"""
The loss in a plain torch loop
==============================

``ConsensusLoss`` needs neither skorch nor an estimator: only the module and the batch.
"""

import matplotlib.pyplot as plt
import torch
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from sklearn_pear.nn import ConsensusLoss

features, labels = load_wine(return_X_y=True)
X = torch.tensor(scale(features), dtype=torch.float32)
y = torch.tensor(labels)

torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(13, 32), torch.nn.Tanh(), torch.nn.Linear(32, 3))
criterion = ConsensusLoss(0.5, explainers=("grad", "intgrad"), reference=X, random_state=0)
optimizer = torch.optim.AdamW(net.parameters(), lr=0.01)

terms = []
for _ in range(150):
    optimizer.zero_grad()
    criterion(net(X), y, module=net, X=X).backward()
    optimizer.step()
    terms.append([float(term) for term in criterion.terms_])

plt.semilogy(terms, label=["cross-entropy", "consensus"])
plt.xlabel("step")
plt.legend()
plt.show()
