# LIBMF, through recosystem. Usage: Rscript libmf.R TRAIN.csv TEST.csv RUNS.csv THREADS
# RUNS has a column for each option. For each of its rows, prints the seconds from vectors to a
# fitted model, and the test RMSE.
suppressMessages(library(recosystem))
arguments <- commandArgs(trailingOnly = TRUE)
train <- read.csv(arguments[1], header = FALSE, colClasses = c("integer", "integer", "numeric"))
test <- read.csv(arguments[2], header = FALSE)
runs <- read.csv(arguments[3])
for (n in seq_len(nrow(runs))) {
  options <- with(runs[n, ], list(
    dim = dim, costp_l1 = 0, costq_l1 = 0, costp_l2 = l2, costq_l2 = l2, lrate = lrate,
    niter = niter, nthread = as.integer(arguments[4]), verbose = FALSE
  ))
  set.seed(0)
  model <- Reco()
  seconds <- system.time(
    model$train(data_memory(train[[1]], train[[2]], train[[3]]), opts = options)
  )[["elapsed"]]
  predicted <- model$predict(data_memory(test[[1]], test[[2]]), out_memory())
  predicted <- pmin(pmax(predicted, min(train[[3]])), max(train[[3]]))
  cat(seconds, sqrt(mean((predicted - test[[3]])^2)), "\n")
}
