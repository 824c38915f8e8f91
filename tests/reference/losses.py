"""The torch losses as their papers define them: whole p × p matrices, in float64."""

import math

import torch


def cov(x, w=None, y=None, ddof=0):
    y = x if y is None else y
    w = torch.ones(x.shape[-2], dtype=x.dtype) if w is None else w
    share = (w / w.sum(-1, keepdim=True))[..., None]
    x, y = (z - (share * z).sum(-2, keepdim=True) for z in (x, y))
    return (share * x).mT @ y / (1 - ddof * share.square().sum(-2, keepdim=True))


def off_diagonal(matrix, groups=None):
    labels = torch.arange(len(matrix)) if groups is None else torch.as_tensor(groups)
    return (matrix * (labels != labels[:, None])).square().sum()


def decorrelation_loss(x, w=None, groups=None):
    return off_diagonal(cov(x, w), groups)


def vicreg_loss(a, b, invariance=25, variance=25, covariance=1):
    hinges = sum((1 - (x.var(0) + 1e-4).sqrt()).relu().mean() for x in (a, b)) / 2
    squares = sum(off_diagonal(cov(x, ddof=1)) for x in (a, b)) / a.shape[1]
    return invariance * (a - b).square().mean() + variance * hinges + covariance * squares


def barlow_twins_loss(a, b, redundancy=0.005):
    a, b = (x / (x.var(0, correction=0) + 1e-5).sqrt() for x in (a, b))
    correlation = cov(a, y=b)
    return (1 - correlation.diagonal()).square().sum() + redundancy * off_diagonal(correlation)


def coral_loss(a, b):
    return (cov(a, ddof=1) - cov(b, ddof=1)).square().sum() / (4 * a.shape[1] ** 2)


def rff_projection(x, frequencies, phases):
    return math.sqrt(2 / len(phases)) * (x @ frequencies + phases).cos()


def hsic(x, y, bandwidths):
    """The biased statistic, tr(KHLH) / n²."""
    centring = torch.eye(len(x), dtype=x.dtype) - 1 / len(x)
    left, right = (
        (-torch.cdist(z, z).square() / (2 * bandwidth**2)).exp() @ centring
        for z, bandwidth in zip((x, y), bandwidths, strict=True)
    )
    return (left * right.T).sum() / len(x) ** 2
