"""Constants of nature and of the Gaussian."""

import math

C_KMS = 299_792.458
HI_REST_HZ = 1_420_405_751.768
FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
RMS_PER_MAD = 1.4826
