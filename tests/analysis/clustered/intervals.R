# Writes intervals.csv, the outside answer for values.csv. Run `Rscript intervals.R` in this folder.
library(lmerTest)
library(estimatr)
values <- read.csv("values.csv")
cases <- split(values, values$case)

mixed <- function(case, formula) {
  fit <- lmer(formula, cases[[case]], control = lmerControl(optimizer = "bobyqa"))
  test <- contest1D(fit, 1, confint = TRUE)
  data.frame(case, by = paste("lmerTest", packageVersion("lmerTest")), mean = test$Estimate,
             error = test$`Std. Error`, df = test$df, low = test$lower, high = test$upper)
}
robust <- function(case) {
  fit <- lm_robust(value ~ 1, cases[[case]], clusters = cluster, se_type = "CR2")
  data.frame(case, by = paste("estimatr", packageVersion("estimatr")), mean = fit$coefficients,
             error = fit$std.error, df = fit$df, low = fit$conf.low, high = fit$conf.high)
}
write.csv(rbind(
  mixed("equal", value ~ (1 | cluster)),
  mixed("seeds", value ~ (1 | seed) + (1 | cluster) + (1 | seed:cluster) + (1 | example)),
  robust("equal"),
  robust("unequal")
), "intervals.csv", row.names = FALSE)
