# Writes each example's table, and the figures of ordinal or AER for it, to the folder that is named.
suppressMessages({ library(ordinal); library(AER) })
folder <- commandArgs(TRUE)[1]
from <- function(name, package) get(data(list = name, package = package, envir = environment()))

keep <- function(name, table, figures) {
  write.csv(table, file.path(folder, paste0(name, ".csv")), row.names = FALSE)
  lines <- sprintf("%s\t%.17g", names(figures), figures)
  writeLines(lines, file.path(folder, paste0(name, ".figures")))
}
table_of <- function(estimates, covariance) {
  errors <- setNames(sqrt(diag(covariance)), paste("error", names(estimates)))
  c(setNames(estimates, paste("estimate", names(estimates))), errors)
}

ordered <- function(name, table, formula, link = "logit") {
  environment(formula) <- environment()
  counts <- if (is.null(table$Freq)) rep(1, nrow(table)) else table$Freq
  fit <- clm(formula, data = table, link = link, weights = counts, gradTol = 1e-10, relTol = 1e-12)
  first <- table[1, setdiff(names(table), all.vars(formula)[1])]
  chances <- predict(fit, first, interval = TRUE)
  keep(name, table, c(
    table_of(coef(fit), vcov(fit)), aic = AIC(fit),
    p = chances$fit[2], lower = chances$lwr[2], upper = chances$upr[2]
  ))
}
wine <- from("wine", "ordinal")
wages <- from("BankWages", "AER")
wages$job <- factor(wages$job, ordered = TRUE)
beps <- transform(from("BEPS", "carData"), economy = factor(economic.cond.national))
kids <- transform(from("GSS7402", "AER"), kids = factor(kids))
ordered("wine-cloglog", wine, rating ~ temp + contact, "cloglog")
ordered("wine-judges", wine, rating ~ temp * contact + judge, "probit")
ordered("soup", from("soup", "ordinal"), SURENESS ~ PRODID + DAY + GENDER)
ordered("housing", from("housing", "MASS"), Sat ~ Infl + Type + Cont)
ordered("housing-cloglog", from("housing", "MASS"), Sat ~ Infl * Cont + Type, "cloglog")
ordered("poverty", from("WVS", "carData"), poverty ~ religion + degree + country * age)
ordered("jobs", wages, job ~ education + minority + gender)
ordered("economy", beps, economy ~ age + Blair + Europe + gender, "probit")
ordered("economy-offset", beps, economy ~ age + offset(Blair / 2))
ordered("kids", kids, kids ~ education + age + I(age^2 / 100) + ethnicity)

instrumented <- function(name, table, formula, errors = vcov, weights = NULL) {
  environment(formula) <- environment()
  fit <- ivreg(formula, data = table, weights = weights)
  is_classical <- identical(errors, vcov)
  tests <- summary(fit, vcov. = if (!is_classical) errors, diagnostics = TRUE)$diagnostics
  figures <- table_of(coef(fit), errors(fit))
  figures["first_stage_f"] <- min(tests[grep("Weak", rownames(tests)), "statistic"])
  if (is_classical && is.null(weights)) figures["sargan_p_value"] <- tests["Sargan", "p-value"]
  keep(name, table, figures[!is.na(figures)])
}
# vcovHC would form a matrix of all rows by all rows.
hc1 <- function(fit) sandwich(fit, adjust = TRUE)
mroz <- subset(from("PSID1976", "AER"), participation == "yes")
cigarettes <- from("CigarettesSW", "AER")
college <- from("CollegeDistance", "AER")
klein <- as.data.frame(from("KleinI", "AER"))
klein <- transform(klein, time = -11:10, lprofits = c(NA, head(cprofits, -1)),
                   lgnp = c(NA, head(gnp, -1)), wage = pwage + gwage)[-1, ]
macro <- as.data.frame(from("USMacroG", "AER"))[c("consumption", "gdp", "government", "invest")]
earnings <- log(wage) ~ experience + I(experience^2) + education |
  experience + I(experience^2) + meducation + feducation
instrumented("mroz", mroz, earnings)
instrumented("mroz-hc1", mroz, earnings, hc1)
instrumented("mroz-hours", mroz, hours ~ education + age + youngkids + log(wage) |
  education + age + youngkids + experience + I(experience^2))
instrumented("college", college, log(wage) ~ urban + gender + ethnicity + unemp + education |
  urban + gender + ethnicity + unemp + distance)
instrumented("klein", klein, consumption ~ lprofits + cprofits + wage |
  lprofits + capital + lgnp + time + gexpenditure + taxes + gwage)
instrumented("fertility", from("Fertility2", "AER"), work ~ age + afam + morekids |
  age + afam + gender1 * gender2, hc1)
instrumented("cigarettes-weights", cigarettes, log(packs) ~ year + log(price) | year + tax + taxs,
  weights = cigarettes$population)
instrumented("cigarettes-clusters", cigarettes, log(packs) ~ year + log(price) | year + tax + taxs,
  function(fit) vcovCL(fit, cigarettes$state, type = "HC1"))
instrumented("cigarettes-absorbed", cigarettes, log(packs) ~ state + year + log(price) |
  state + year + tax + taxs)
instrumented("macro-hac", macro, consumption ~ gdp | government + invest,
  function(fit) NeweyWest(fit, lag = 4, prewhite = FALSE, adjust = TRUE))

# Anderson and Rubin's interval, as the values at which Wald's test has p = 0.05.
beyond <- function(value) {
  small <- lm(log(wage) - value * education ~ experience + I(experience^2), mroz)
  large <- update(small, . ~ . + meducation + feducation, data = mroz)
  waldtest(small, large, vcov = hc1)[2, "Pr(>F)"] - 0.05
}
end <- function(range) uniroot(beyond, range, tol = 1e-13)$root
keep("mroz-weak", mroz, c("lower education" = end(c(-1, 0.06)), "upper education" = end(c(0.06, 1))))
