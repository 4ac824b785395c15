# Hierarchical Bayes with bayesm's default priors. Usage: Rscript bayesm.R TRAIN.csv TEST.csv OUT.csv
# The tables have the columns task (from 1), set, chosen and then the attributes, and sets of one size.
# Writes each test line's posterior mean probability, and prints the CPU seconds of the sampling.
suppressMessages(library(bayesm))
arguments <- commandArgs(trailingOnly = TRUE)
train <- read.csv(arguments[1])
test <- read.csv(arguments[2])
size <- sum(train$task == train$task[1] & train$set == train$set[1])
people <- lapply(split(train, train$task), function(own) {
  list(y = apply(matrix(own$chosen, size), 2, which.max), X = as.matrix(own[, -(1:3)]))
})

set.seed(0)
invisible(capture.output(seconds <- system.time(
  fit <- rhierMnlRwMixture(
    Data = list(p = size, lgtdata = unname(people)), Prior = list(ncomp = 1),
    Mcmc = list(R = 20000, keep = 10, nprint = 0)
  )
)))

kept <- 1001:2000  # the first half of the chain is burn-in
x <- as.matrix(test[, -(1:3)])
total <- 0
for (draw in kept) {
  odds <- matrix(exp(rowSums(x * fit$betadraw[test$task, , draw])), size)
  total <- total + as.vector(sweep(odds, 2, colSums(odds), "/"))
}
write(total / length(kept), arguments[3], ncolumns = 1)
cat(seconds[["user.self"]] + seconds[["sys.self"]], "\n")
