# mice with its defaults, and 20 imputations. Usage: Rscript mice.R MODEL TABLES.csv RESULTS.csv
# Each replicate's table gives the pooled slope of x1, by lm or by logistic regression, and the
# pooled mean of x1, each with its 95% interval. Prints the CPU seconds.
suppressMessages(library(mice))
arguments <- commandArgs(trailingOnly = TRUE)
tables <- read.csv(arguments[2])
family <- if (arguments[1] == "logistic") binomial() else gaussian()

pooled <- function(fits, term) {
  result <- summary(pool(fits), conf.int = TRUE)
  unlist(result[result$term == term, c("estimate", "2.5 %", "97.5 %")])
}

analysed <- function(table) {
  draws <- mice(table[c("x1", "x2", "x3", "y")], m = 20, printFlag = FALSE)
  slope <- pooled(with(draws, glm(y ~ x1 + x2 + x3, family = family)), "x1")
  c(slope, pooled(with(draws, lm(x1 ~ 1)), "(Intercept)"))
}

set.seed(0)
used <- system.time(results <- t(sapply(split(tables, tables$replicate), analysed)))
write.csv(results, arguments[3], row.names = FALSE)
cat(used[["user.self"]] + used[["sys.self"]], "\n")
