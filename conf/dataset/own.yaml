# Your own data: headtohead compare data=PATH
name: own
