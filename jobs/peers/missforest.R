# missForest with its defaults. Usage: Rscript missforest.R HOLED.csv FILLED.csv
# Text and logical columns are factors. Prints the CPU seconds of the fill.
suppressMessages(library(missForest))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1], na.strings = "", stringsAsFactors = TRUE, check.names = FALSE)
table[] <- lapply(table, function(column) if (is.logical(column)) factor(column) else column)

set.seed(0)
used <- system.time(filled <- suppressWarnings(missForest(table))$ximp)
write.csv(filled, arguments[2], row.names = FALSE)
cat(used[["user.self"]] + used[["sys.self"]], "\n")
